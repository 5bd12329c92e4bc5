mod filters;
pub mod histories;
mod json;
pub mod runs;
mod text;

use std::collections::BTreeSet;
use std::pin::pin;

use futures::StreamExt;

use crate::app::App;
use crate::exit::{Exit, Result};
use crate::human;
use filters::Filters;
use histories::{Selection, TIME_ZONE, TableHistory};

const WARNINGS_PER_TABLE: usize = 20;

const EXAMPLES: &str = "\
Examples:
  lakemirror timeline s3://lake/sales/orders --since 7d
  lakemirror timeline ./audit/trips --partition city=lisbon --since March --until March
  lakemirror timeline ./audit --action rollback,restore --kept --json

Dates select by the time at which an instant was requested. Hudi writes the time on the writer's
clock, without a zone; it is shown as written and taken as UTC. In RECORDS, + is inserted,
~ updated and - deleted. Who made a change is in CloudTrail, not in the timeline.";

/// List what happened to tables, from the active timeline and the archived one
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A table, or any folder or prefix above tables, in a source or a mirror
    location: String,

    #[command(flatten)]
    tables: Selection,

    #[command(flatten)]
    filters: Filters,

    /// On a mirror, also list what was set aside and the table's older generations
    #[arg(long, visible_alias = "all")]
    kept: bool,
}

pub async fn run(args: Args, app: &App) -> Result {
    let (output, filters) = (&app.output, &args.filters);
    let mut lake = args.tables.find(app, &args.location).await?;
    lake.query.kept = args.kept;
    lake.problems
        .iter()
        .for_each(|problem| output.error(problem));
    let mut all_read = lake.problems.is_empty();
    let (mut listed, mut caveats, mut actions) = (0, BTreeSet::new(), BTreeSet::new());

    let mut histories = pin!(lake.histories(app));
    while let Some(TableHistory { name, read }) = histories.next().await {
        let (history, mut instants, runs) = match read {
            Ok((history, runs)) => (history.about, history.instants, runs),
            Err(problem) => {
                output.error(format_args!("table {name}: {problem}"));
                all_read = false;
                continue;
            }
        };
        if !filters.actions.is_empty() {
            let words: BTreeSet<&str> = instants
                .iter()
                .flat_map(|it| filters::words(it.head()))
                .collect();
            actions.extend(words.into_iter().map(str::to_owned));
        }
        instants.retain(|it| lake.query.covers(it.head().started) && filters.accept(it));
        let count = instants.len();
        if output.json {
            json::print(output, &name, &instants, &runs);
        } else if count > 0 {
            if listed > 0 {
                output.line("");
            }
            output.line(format_args!("{name} ({})", history.description));
            output.columns(&text::HEADER, text::rows(instants, &runs, filters));
        }
        for problem in history.damage.iter().take(WARNINGS_PER_TABLE) {
            output.warning(format_args!("table {name}: {problem}"));
        }
        if let more @ 1.. = history.damage.len().saturating_sub(WARNINGS_PER_TABLE) {
            output.warning(format_args!(
                "table {name}: and {}.",
                human::count(more, "more damaged file")
            ));
        }
        listed += count;
        caveats.extend(history.caveats);
    }

    caveats.iter().for_each(|caveat| output.note(caveat));
    for action in &filters.actions {
        if !actions.is_empty() && !actions.contains(&action.to_lowercase()) {
            let known = Vec::from_iter(actions.iter().map(String::as_str)).join(", ");
            output.note(format_args!(
                "No instant here is a `{action}`. These are: {known}."
            ));
        }
    }
    if !output.json {
        let period = lake.period().map(|it| format!(" {it}")).unwrap_or_default();
        output.note(format_args!(
            "{}{period}. {TIME_ZONE}",
            human::count(listed, "instant")
        ));
    }
    Ok(Exit::success_if(all_read))
}
