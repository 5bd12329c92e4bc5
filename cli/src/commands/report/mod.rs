mod activity;
mod charts;
mod findings;
mod fleet;
mod page;
mod plot;
mod summary;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;

use askama::Template;
use clap::ArgGroup;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish};
use lakemirror_engine::{Problem, Time};
use serde_json::json;

use super::timeline::histories::{Lake, Selection, TIME_ZONE, TableHistory};
use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::human::count;
use findings::{Evidence, Finding, Severity};
use fleet::{Extent, Fleet};
use page::{Page, TableReport};
use summary::Summary;

const EXAMPLES: &str = "\
Examples:
  lakemirror report s3://lake/sales/orders --out orders.html
  lakemirror report ./audit --since 30d --out report.html
  lakemirror report --state dynamodb://TABLE --out fleet.html

With --state, the page opens with the mirrors. Without LOCATION it shows only those, and reads no
history. The page is one file, runs no script and makes no request.";

/// Write one HTML page: how the mirrors stand, and charts and findings for a table or a lake
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("dates").args(["since", "until"]).multiple(true).requires("location")))]
pub struct Args {
    /// A table, or any folder or prefix above tables, in a source or a mirror
    location: Option<String>,

    #[command(flatten)]
    tables: Selection,

    /// Show the mirrors as passes last recorded them, without asking their sources
    #[arg(long)]
    offline: bool,

    /// The page to write
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
}

pub async fn run(args: Args, app: &App) -> Result {
    let root = args.location.as_deref().map(|it| app.location(it));
    let extent = Extent {
        root: root.transpose()?,
        filter: args.tables.globs.filter()?,
    };
    let Some(location) = &args.location else {
        let fleet = Fleet::read(app, &extent, args.offline).await?;
        let (mirrors, troubles) = (count(fleet.mirrors.len(), "mirror"), fleet.troubles.len());
        write(&Page::of_fleet(fleet, &made_at(now())), &args)?;
        let out = args.out.display();
        app.output.note(format_args!(
            "Wrote {out}: {mirrors}, {troubles} to look at."
        ));
        return Ok(Exit::Success);
    };
    let lake = args.tables.find(app, location).await?;
    let fleet = match app.state_flag {
        Some(_) => Fleet::read(app, &extent, args.offline).await.map(Some),
        None => Ok(None),
    };
    // The timelines are worth a page even if the state store is not to be had.
    let fleet = fleet.inspect_err(|it| app.output.error(&it.problem));
    let has_state = fleet.is_ok();
    let all_read = report_timelines(&args, app, &lake, fleet.ok().flatten()).await?;
    Ok(Exit::success_if(all_read && has_state))
}

fn made_at(time: Time) -> String {
    format!("made {}", time.format("%F %R UTC"))
}

/// Returns whether every table could be read.
async fn report_timelines(
    args: &Args,
    app: &App,
    lake: &Lake,
    fleet: Option<Fleet>,
) -> Result<bool> {
    let output = &app.output;
    let (made, mut all_read) = (now(), lake.problems.is_empty());
    let mut footnotes = BTreeSet::from([TIME_ZONE.to_owned()]);
    let unreadable = |name: String, problem: &Problem| {
        output.error(format_args!("table {name}: {problem}"));
        TableReport {
            name,
            description: "not readable".to_owned(),
            summary: Summary::default(),
            findings: vec![Finding::unreadable(problem)],
        }
    };
    let mut tables = Vec::from_iter(
        lake.problems
            .iter()
            .map(|it| unreadable(it.object.clone(), it)),
    );

    let bar = output
        .show(ProgressBar::new(lake.tables.len() as u64).with_finish(ProgressFinish::AndClear));
    let mut histories = pin!(lake.histories(app));
    while let Some(TableHistory { name, read }) = histories.next().await {
        all_read &= read.is_ok();
        tables.push(match read {
            Ok((history, runs)) => {
                let summary = Summary::of(&history.instants);
                let evidence = Evidence {
                    history: &history,
                    runs: &runs,
                    summary: &summary,
                    now: lake.query.before.map_or(made, |end| end.min(made)),
                };
                let findings = evidence.findings();
                footnotes.extend(history.about.caveats);
                TableReport {
                    name,
                    description: history.about.description,
                    summary,
                    findings,
                }
            }
            Err(problem) => unreadable(name, &problem),
        });
        bar.inc(1);
    }
    drop(bar);

    let findings = tables.iter().flat_map(|table| {
        table
            .findings
            .iter()
            .map(|it| (table.name.clone(), it.clone()))
    });
    let (findings, covered): (Vec<_>, _) = (findings.collect(), count(tables.len(), "table"));
    let scope = lake.period().unwrap_or_else(|| "whole history".to_owned());
    let scope = format!("{scope} · {}", made_at(made));
    write(
        &Page::new(
            &lake.location.to_string(),
            tables,
            &footnotes,
            &scope,
            fleet,
        ),
        args,
    )?;

    for (
        table,
        Finding {
            severity,
            title,
            detail,
            ..
        },
    ) in &findings
    {
        if output.json || *severity != Severity::Note {
            output.result(
                json!({"table": table, "severity": severity, "finding": title, "detail": detail}),
                format_args!("{table}: {title}. {detail}"),
            );
        }
    }
    let (out, findings) = (args.out.display(), count(findings.len(), "finding"));
    output.note(format_args!("Wrote {out}: {covered}, {findings}."));
    Ok(all_read)
}

fn write(page: &Page, Args { out, .. }: &Args) -> Result<()> {
    let html = page.render().map_err(std::io::Error::other);
    html.and_then(|html| std::fs::write(out, html))
        .map_err(|error| {
            let remedy = "Give --out a file in a folder that exists, and that you may write to";
            Problem::invalid(out.display(), format!("cannot write: {error}"), remedy).into()
        })
}
