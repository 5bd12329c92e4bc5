use futures::{StreamExt, TryStreamExt, stream};
use lakemirror_engine::state::Controls;
use lakemirror_engine::{Problem, StateStore};
use serde_json::json;

use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::selection::ExplicitSelection;
use lakemirror_engine::fleet::PARALLEL_TABLES;
use lakemirror_engine::fleet::Recorded;

const EXAMPLES: &str = "\
Examples:
  lakemirror pause s3://lake/sales/orders --state dynamodb://TABLE
  lakemirror pause --all";

/// Stop mirroring tables until `resume`; their mirrors stay as they are
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: ExplicitSelection,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.engine().await?;
    let tables = args
        .tables
        .selection
        .tables_to_control(app, &engine)
        .await?;
    change_controls(engine.state.as_ref(), &tables, |controls| {
        controls.paused = true
    })
    .await?;
    for table in &tables {
        let mirror = &table.record.mirror;
        let json = json!({"table": table.name(), "mirror": mirror, "paused": true});
        app.output.result(json, format_args!("Paused {mirror}"));
        if let Some(lease) = table.record.lease.as_ref().filter(|it| it.is_live(now())) {
            let owner = &lease.owner;
            app.output.note(format_args!(
                "{mirror}: the pass of {owner} finishes first."
            ));
        }
    }
    Ok(Exit::Success)
}

pub async fn change_controls(
    state: &dyn StateStore,
    tables: &[Recorded],
    change: impl Fn(&mut Controls),
) -> Result<()> {
    let changes = stream::iter(tables).map(|table| {
        let mut controls = table.record.controls.clone();
        change(&mut controls);
        async move { state.set_controls(&table.record.mirror, &controls).await }
    });
    let changed: std::result::Result<(), Problem> = changes
        .buffer_unordered(PARALLEL_TABLES)
        .try_collect()
        .await;
    Ok(changed?)
}
