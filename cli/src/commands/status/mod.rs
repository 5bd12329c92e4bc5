mod kept;
mod margin;
mod probe;
mod standing;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use lakemirror_engine::fleet::{Prober, Recorded};
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{Engine, Scope, TableState};

use crate::app::App;
use crate::exit::{Exit, Result};
use crate::human;
use crate::output::Output;
use crate::selection::Selection;
use crate::skipped::{self, RequireAll};
pub use probe::ask_source;
pub use standing::Standing;

const EXAMPLES: &str = "\
Examples:
  lakemirror status
  lakemirror status s3://lake/sales --state dynamodb://TABLE
  lakemirror status --max-lag 5m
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
    /// Exit 1 also if a table lags by more than this, or cannot be shown not to
    #[arg(long, value_name = "DURATION", value_parser = human::parse_duration)]
    max_lag: Option<Duration>,
    #[command(flatten)]
    require_all: RequireAll,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.reading_engine().await?;
    let tables = args.selection.tables(app, &engine).await?;
    let skipped = args.selection.skipped(app, &engine).await?;
    if tables.is_empty() {
        skipped::print(&app.output, &skipped);
        return Ok(args.require_all.judge(&app.output, &skipped, Exit::Success));
    }
    let standings = standings(app, &engine, &tables, args.offline).await?;
    match app.output.json {
        true => standings.iter().for_each(|it| app.output.json_line(it)),
        false => print(&app.output, &standings),
    }
    skipped::print(&app.output, &skipped);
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
    for standing in &standings {
        if let Some(warning) = standing.margin_warning() {
            let name = &standing.table;
            app.output.warning(format_args!("table {name}: {warning}"));
        }
    }
    let stuck = |it: &Standing| matches!(it.state, TableState::Held | TableState::Failed);
    let mut all_is_well = !standings.iter().any(stuck);
    if let Some(limit) = args.max_lag {
        for late in standings.iter().filter(|it| it.may_lag_over(limit)) {
            let lag = late.lag().filter(|lag| *lag > limit);
            let lag = lag.map_or("not known to be within".to_owned(), |lag| {
                format!("{}, over", human::duration(lag))
            });
            app.output.error(format_args!(
                "table {}: its lag is {lag} --max-lag",
                late.table
            ));
            all_is_well = false;
        }
    }
    let exit = Exit::success_if(all_is_well);
    Ok(args.require_all.judge(&app.output, &skipped, exit))
}

/// How each table stands, by its source unless `offline`, and with the command that helps.
pub async fn standings(
    app: &App,
    engine: &Engine,
    tables: &[Recorded],
    offline: bool,
) -> Result<Vec<Standing>> {
    let sweeps = &Swept::load_all(engine.state.as_ref()).await?;
    let prober = &Prober::new(engine);
    let standings = stream::iter(tables).map(|table| async move {
        let mut standing = Standing::recorded(table, sweeps);
        if !offline {
            ask_source(app, prober, table, &mut standing).await;
        }
        standing.advise(app, table);
        standing
    });
    Ok(standings.buffered(PARALLEL_PROBES).collect().await)
}

fn print(output: &Output, standings: &[Standing]) {
    let unknown = || "-".to_owned();
    let has_replicas = standings.iter().any(|it| it.scope == Scope::Table);
    let keeps_data = standings.iter().any(|it| it.kept.is_some());
    let row = |it: &Standing| {
        let mut row = vec![
            it.table.clone(),
            it.state.name().to_owned(),
            it.lag().map_or_else(unknown, human::duration),
            it.last_instant.clone().unwrap_or_else(unknown),
            human::ago(it.last_contact),
            it.scope.to_string(),
            it.mirror.to_string(),
        ];
        let scrubbed = it.last_scrub.as_ref().and_then(|scrub| scrub.finished);
        row.extend(has_replicas.then(|| human::ago(scrubbed)));
        if keeps_data {
            let kept = it.kept.as_ref();
            let point = kept.and_then(|it| it.oldest_point.clone());
            row.push(point.unwrap_or_else(unknown));
            row.push(kept.map_or_else(unknown, |it| human::bytes(it.amount.bytes)));
        }
        row
    };
    let mut header = vec![
        "TABLE",
        "STATE",
        "LAG",
        "LAST INSTANT",
        "LAST CONTACT",
        "SCOPE",
        "MIRROR",
    ];
    header.extend(has_replicas.then_some("LAST SCRUB"));
    if keeps_data {
        header.extend(["OLDEST POINT", "KEPT"]);
    }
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
