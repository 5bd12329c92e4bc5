use std::sync::Arc;
use std::time::Duration;

use clap::ArgGroup;
use lakemirror_engine::fleet::table_name;
use lakemirror_engine::recovery::{Purge, PurgeTerms};
use lakemirror_engine::{Amount, Location, Problem};
use serde_json::json;

use crate::app::App;
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::flags::{Globs, Pace};
use crate::human::{self, parse_duration};
use crate::passes::when_free;
use crate::progress::Progress;
use crate::stop::Stop;
use crate::tables::required_tables;

const EXAMPLES: &str = "\
Examples:
  lakemirror purge ./replica/trips --older-than 1d --dry-run
  lakemirror purge s3://standby/lake --older-than 0 --set-aside --state dynamodb://TABLE
  lakemirror purge ./replica/old_orders --retire

What it removes cannot be restored. Each purge is recorded under .lakemirror/purges/ in the mirror.
`lakemirror verify --erased-before` shows what remains.";

/// Remove kept data now, or the whole replica of a dropped table
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("what").args(["older_than", "retire"]).required(true).multiple(true)))]
pub struct Args {
    /// A replica, or any folder or prefix above replicas
    mirror: String,
    /// Remove the data that left the table at least this long ago; 0 removes all of it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Also remove data that was set aside, which may be the only copy of what the source lost
    #[arg(long, conflicts_with = "retire")]
    set_aside: bool,
    /// Remove everything of each replica; refused while its source is a table
    #[arg(long)]
    retire: bool,
    /// Print each object that would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

struct Planned {
    name: String,
    mirror: Location,
    purge: Purge,
}

pub async fn run(args: Args, app: &App) -> Result {
    let root = app.mirror(&args.mirror)?;
    let (tables, mut is_well) = required_tables(app, &root, &args.globs).await?;
    let terms = match args.older_than.filter(|_| !args.retire) {
        None => PurgeTerms::Replica,
        Some(age) if args.set_aside => PurgeTerms::KeptAndSetAside(age),
        Some(age) => PurgeTerms::Kept(age),
    };
    let (mut planned, mut total) = (Vec::new(), Amount::default());
    for table in &tables {
        let (name, mirror) = (table_name(&root, table), root.join(&table.path));
        match app.stateless.plan_purge(&mirror, terms).await {
            Ok(purge) => {
                total += purge.amount();
                planned.push(Planned {
                    name,
                    mirror,
                    purge,
                });
            }
            Err(problem) => is_well &= failed(app, &name, &mirror, &problem),
        }
    }
    for table in &planned {
        let is_idle = table.purge.amount().files == 0;
        if args.dry_run || is_idle || !args.yes {
            table.print(
                app,
                if is_idle {
                    "nothing to purge"
                } else {
                    "would purge"
                },
            );
        }
        if table.purge.spared.files > 0 {
            app.output.note(format_args!(
                "{} also has {} set aside, which only --set-aside removes.",
                table.name,
                human::amount(table.purge.spared)
            ));
        }
        for key in table.purge.keys().filter(|_| args.dry_run) {
            let object = table.mirror.join(&key?);
            let json = json!({"type": "object", "table": table.name, "object": object});
            app.output.result(json, format_args!("  {object}"));
        }
    }
    planned.retain(|it| it.purge.amount().files > 0);
    if args.dry_run || planned.is_empty() {
        return Ok(Exit::success_if(is_well));
    }
    if !args.yes {
        let (files, tables) = (human::amount(total), human::count(planned.len(), "table"));
        confirm(app, &format!("Remove {files} of {tables} for good?"))?;
    }

    let progress = Arc::new(Progress::new(&app.output));
    let engine = app.engine().await?.with_concurrency(args.pace.writes());
    let (engine, stop) = (
        engine.with_observer(progress.clone()),
        Stop::on_signal(&app.output)?,
    );
    for (done, table) in planned.iter().enumerate() {
        progress.tables(done, planned.len());
        let purge = async |budget: &_| engine.purge(&table.purge, budget).await;
        match when_free(app, &table.mirror, (&stop, args.pace.wait), purge).await {
            Ok(()) => table.print(app, if args.retire { "retired" } else { "purged" }),
            Err(problem) => is_well &= failed(app, &table.name, &table.mirror, &problem),
        }
    }
    progress.finish();
    Ok(Exit::success_if(is_well))
}

impl Planned {
    fn print(&self, app: &App, result: &str) {
        let purge = &self.purge;
        let parts = [
            (purge.kept, "kept"),
            (purge.set_aside, "set aside"),
            (purge.table, "of the table"),
        ];
        let parts = parts.iter().filter(|(amount, _)| amount.files > 0);
        let parts: Vec<String> = parts
            .map(|(amount, kind)| format!("{} {kind}", human::amount(*amount)))
            .collect();
        let json = json!({
            "type": "table",
            "table": self.name,
            "mirror": self.mirror,
            "result": result.replace(' ', "_"),
            "kept": purge.kept,
            "set_aside": purge.set_aside,
            "of_table": purge.table,
            "spared": purge.spared,
        });
        let text = match parts.is_empty() {
            true => format!("{result} in {}", self.name),
            false => format!("{result} {}: {}", self.name, parts.join("; ")),
        };
        app.output.result(json, text);
    }
}

/// Prints the problem, and returns `false`.
fn failed(app: &App, name: &str, mirror: &Location, problem: &Problem) -> bool {
    let line = json!({"type": "table", "table": name, "mirror": mirror});
    app.output.failed_table(name, line, problem);
    false
}
