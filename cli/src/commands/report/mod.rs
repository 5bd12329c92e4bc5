mod activity;
mod charts;
mod findings;
mod page;
mod plot;
mod summary;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;

use askama::Template;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish};
use lakemirror_engine::Problem;
use serde_json::json;

use super::timeline::histories::{Selection, TIME_ZONE, TableHistory};
use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::human::count;
use findings::{Evidence, Finding, Severity};
use page::{Page, TableReport};
use summary::Summary;

const EXAMPLES: &str = "\
Examples:
  lakemirror report s3://lake/sales/orders --out orders.html
  lakemirror report ./audit --since 30d --out report.html

Only timelines are read. The page is one file, runs no script and makes no request.";

/// Write one HTML page with charts and findings, for a table or a lake
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: Selection,

    /// The page to write
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
}

pub async fn run(args: Args, app: &App) -> Result {
    let (output, lake) = (&app.output, args.tables.find(app).await?);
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
                footnotes.extend(history.caveats);
                TableReport {
                    name,
                    description: history.description,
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
    let scope = format!("{scope} · made {}", made.format("%F %R UTC"));
    write(
        &Page::new(&lake.location.to_string(), tables, &footnotes, &scope),
        &args,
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
    Ok(Exit::success_if(all_read))
}

fn write(page: &Page, Args { out, .. }: &Args) -> Result<()> {
    let html = page.render().map_err(std::io::Error::other);
    html.and_then(|html| std::fs::write(out, html))
        .map_err(|error| {
            let remedy = "Give --out a file in a folder that exists, and that you may write to";
            Problem::invalid(out.display(), format!("cannot write: {error}"), remedy).into()
        })
}
