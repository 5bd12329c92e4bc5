mod probe;
mod standing;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use lakemirror_engine::TableState;
use lakemirror_engine::sweep::Swept;

use crate::app::App;
use crate::exit::{Exit, Result};
use crate::human;
use crate::output::Output;
use crate::selection::Selection;
use probe::Prober;
use standing::Standing;

const EXAMPLES: &str = "\
Examples:
  lakemirror status
  lakemirror status s3://lake/sales --state dynamodb://TABLE
  lakemirror status --offline --json | jq 'select(.state == \"held\")'

Lag is the age of the oldest change that is not yet mirrored, by the storage's own times. An idle
table has none, however old its last instant is.";

const PARALLEL_PROBES: usize = 64;

/// Show each table's state and lag, and what to do about those that are stuck
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Show what passes last recorded, without asking the sources for newer changes
    #[arg(long)]
    offline: bool,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.reading_engine().await?;
    let state = engine.state.as_ref();
    let (tables, sweeps) =
        futures::join!(args.selection.tables(app, state), Swept::load_all(state));
    let (tables, sweeps) = (tables?, &sweeps?);
    if tables.is_empty() {
        return Ok(Exit::Success);
    }
    let prober = &Prober::new(app, &engine);
    let standings = stream::iter(&tables).map(|table| async move {
        let mut standing = Standing::recorded(table, sweeps);
        if !args.offline {
            prober.update(table, &mut standing).await;
        }
        standing.advise(app, table);
        standing
    });
    let standings: Vec<Standing> = standings.buffered(PARALLEL_PROBES).collect().await;
    match app.output.json {
        true => standings.iter().for_each(|it| app.output.json_line(it)),
        false => print(&app.output, &standings),
    }
    let unasked: Vec<_> = standings
        .iter()
        .filter_map(|it| it.source_error.as_ref())
        .collect();
    if let Some(first) = unasked.first() {
        let tables = human::count(unasked.len(), "table");
        app.output.warning(format_args!(
            "the source of {tables} could not be asked, so the last record is shown: {first}"
        ));
    }
    let stuck = |it: &Standing| matches!(it.state, TableState::Held | TableState::Failed);
    Ok(Exit::success_if(!standings.iter().any(stuck)))
}

fn print(output: &Output, standings: &[Standing]) {
    let unknown = || "-".to_owned();
    let row = |it: &Standing| {
        vec![
            it.table.clone(),
            it.state.name().to_owned(),
            it.lag().map_or_else(unknown, human::duration),
            it.last_instant.clone().unwrap_or_else(unknown),
            human::ago(it.last_contact),
            it.scope.to_string(),
            it.mirror.to_string(),
        ]
    };
    let header = [
        "TABLE",
        "STATE",
        "LAG",
        "LAST INSTANT",
        "LAST CONTACT",
        "SCOPE",
        "MIRROR",
    ];
    output.columns(&header, standings.iter().map(row));

    let mut states = BTreeMap::new();
    for standing in standings {
        *states.entry(standing.state).or_default() += 1;
        let details = standing.details();
        if !details.is_empty() {
            output.line("");
            output.line(format_args!(
                "{} ({})",
                standing.table,
                standing.state.name()
            ));
        }
        for (label, text) in details {
            output.line(format_args!("  {:<9} {text}", format!("{label}:")));
        }
    }
    output.line("");
    output.line(human::states(&states));
}
