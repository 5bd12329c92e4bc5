use lakemirror_engine::Problem;
use serde_json::json;

use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::selection::ExplicitSelection;

const EXAMPLES: &str = "\
Examples:
  lakemirror unlock s3://standby/sales/orders --state dynamodb://TABLE

Only a run in scope `table` with DynamoDB state leaves a lease that never ends. Make sure that the
run is gone: two writers can break a replica.";

/// End the lease of a run that was killed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: ExplicitSelection,
    /// Also end the lease of a process that is known to be running
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.reading_engine().await?;
    let state = &engine.state;
    let mut exit = Exit::Success;
    for table in args
        .tables
        .selection
        .tables_to_control(app, &engine)
        .await?
    {
        let mirror = &table.record.mirror;
        let live = table.record.lease.as_ref().filter(|it| it.is_live(now()));
        let (owner, text) = match live {
            None => (None, format!("{mirror} is not locked")),
            Some(lease) if !state.is_shared() && lease.expires.is_none() && !args.force => {
                let cause = format!("its lease is held by {}, which still runs", lease.owner);
                let remedy = "Stop that process, which ends the lease, or pass --force";
                app.output.error(Problem::refused(mirror, cause, remedy));
                exit = Exit::Trouble;
                continue;
            }
            Some(lease) => {
                state.unlock(mirror).await?;
                (
                    Some(&lease.owner),
                    format!("Unlocked {mirror} from {}", lease.owner),
                )
            }
        };
        let json = json!({"table": table.name(), "mirror": mirror, "unlocked": owner.is_some(), "owner": owner});
        app.output.result(json, text);
    }
    Ok(exit)
}
