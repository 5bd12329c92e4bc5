mod list;

use std::sync::Arc;

use clap::ArgGroup;
use futures::{StreamExt, stream};
use lakemirror_catalog::Move;
use lakemirror_engine::fleet::table_name;
use lakemirror_engine::recovery::{Moment, Restored, Wanted};
use lakemirror_engine::{Budget, CatalogLocation, Location, Problem, Scope, Subscription, Table};
use serde_json::json;

use crate::app::App;
use crate::catalogs::{self, SPELLING};
use crate::exit::{Exit, Failure, Result};
use crate::flags::{Globs, Pace};
use crate::progress::Progress;
use crate::stop::Stop;
use crate::tables::required_tables;
use crate::{human, points};

/// Each holds an index of its files in memory.
const TABLES_AT_ONCE: usize = 4;

const EXAMPLES: &str = "\
Examples:
  lakemirror restore ./replica/trips --list
  lakemirror restore ./replica/trips ./restored --as-of 1h  # as it was an hour ago
  lakemirror restore s3://standby/lake s3://standby/then --as-of '2027-01-01 14:30'

It needs only the mirror, and leaves it as it is. The new table has the rows of that commit and none
of the history. It reaches as far back as --retain keeps data. Run it again to resume.";

/// Make a new table from a replica, as it was at an earlier commit
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("point").args(["as_of", "before", "list"]).required(true)))]
pub struct Args {
    /// A replica, or any folder or prefix above replicas
    mirror: String,
    /// An empty folder or prefix; each table lies at the same relative path under it
    #[arg(value_name = "DEST", required_unless_present = "list")]
    destination: Option<String>,
    /// A Hudi instant, a Paimon snapshot id, or a time as `timeline` takes it
    #[arg(long, value_name = "POINT", value_parser = points::parse)]
    as_of: Option<Moment>,
    /// The last commit before this instant, snapshot or time
    #[arg(long, value_name = "POINT", value_parser = points::parse)]
    before: Option<Moment>,
    /// Show the commits that can be restored, and the gaps between them
    #[arg(long, conflicts_with_all = ["destination", "dry_run"])]
    list: bool,
    /// Print which commit each table would get, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Then point this Glue catalog's entries of the tables at the restored ones
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location, conflicts_with = "list")]
    catalog: Option<CatalogLocation>,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let mirror = app.mirror(&args.mirror)?;
    let (tables, is_searched) = required_tables(app, &mirror, &args.globs).await?;
    let wanted = args.as_of.clone().map(Wanted::AsOf);
    let is_well = match (
        wanted.or(args.before.clone().map(Wanted::Before)),
        &args.destination,
    ) {
        (Some(wanted), Some(destination)) => {
            restore(
                app,
                &args,
                (&mirror, &app.location(destination)?),
                &tables,
                wanted,
            )
            .await?
        }
        _ => list::run(app, &mirror, &tables).await,
    };
    Ok(Exit::success_if(is_searched && is_well))
}

/// Returns whether every table that existed then was restored.
async fn restore(
    app: &App,
    args: &Args,
    (mirror, destination): (&Location, &Location),
    tables: &[Table],
    wanted: Wanted,
) -> Result<bool> {
    let Moment { text, span } = wanted.moment();
    if tables.len() > 1 && (span.is_none() || text.len() < 8 && text.parse::<u64>().is_ok()) {
        let cause = format!(
            "it holds {}, and `{text}` is no time",
            human::count(tables.len(), "table")
        );
        let remedy = "Give a time, or the location of one table";
        return Err(Failure::usage(Problem::invalid(mirror, cause, remedy)));
    }
    let pair = Subscription::new(mirror.clone(), destination.clone(), Scope::Table);
    let progress = Arc::new(Progress::new(&app.output));
    let engine = app
        .stateless
        .clone()
        .with_concurrency(args.pace.suited_to(&pair).writes());
    let engine = engine.with_observer(progress.clone());
    let mut budget = Budget::unlimited("restore");
    budget.stop = Stop::on_signal(&app.output)?.flag;
    let restoration = &engine
        .restoration(mirror, destination, wanted, &budget)
        .await?;

    let results = stream::iter(tables).map(async |table| {
        let result = match args.dry_run {
            true => restoration.preview(&table.path).await,
            false => restoration.restore(&table.path).await,
        };
        (table, result)
    });
    let mut results = results.buffered(TABLES_AT_ONCE);
    let (mut failed, mut absent, mut moves) = (Vec::new(), 0, Vec::new());
    progress.tables(0, tables.len());
    while let Some((table, result)) = results.next().await {
        let line = Line {
            app,
            name: table_name(mirror, table),
            mirror: mirror.join(&table.path),
            destination: destination.join(&table.path),
        };
        match result {
            Ok(Some(done)) => {
                line.restored(&done, args.dry_run);
                moves.push(Move {
                    from: vec![done.source, line.mirror],
                    to: line.destination,
                    format: done.format,
                });
            }
            Ok(None) if tables.len() > 1 => {
                line.absent();
                absent += 1;
            }
            Ok(None) => {
                line.failed(&restoration.refusal_of_absent(&table.path).await?);
                failed.push(table.path.as_str());
            }
            Err(problem) => {
                line.failed(&problem);
                failed.push(table.path.as_str());
            }
        }
        progress.tables(moves.len() + failed.len() + absent, tables.len());
    }
    progress.finish();
    let (restored, writing) = (moves.len(), catalogs::writing(args.dry_run));
    let is_handed_over = match args.catalog.as_ref().filter(|_| restored > 0) {
        Some(catalog) => catalogs::hand_over(app, (catalog, writing), &moves, None).await,
        None => true,
    };
    // While its records stay, the same command is let in again, and finishes the catalog.
    if !args.dry_run && is_handed_over {
        restoration.finish(&failed).await?;
    }
    let verb = if args.dry_run {
        "would be restored"
    } else {
        "restored"
    };
    let summary = json!({"type": "summary", "tables": tables.len(), "restored": restored, "absent": absent, "failed": failed.len(), "dry_run": args.dry_run});
    match (app.output.json, tables.len()) {
        (false, 1) => {}
        _ => (app.output).result(
            summary,
            format_args!(
                "{restored} of {} {verb}",
                human::count(tables.len(), "table")
            ),
        ),
    }
    Ok(failed.is_empty() && restored > 0 && is_handed_over)
}

/// What is printed of one table.
struct Line<'a> {
    app: &'a App,
    name: String,
    mirror: Location,
    destination: Location,
}

impl Line<'_> {
    fn json(&self, result: &str) -> serde_json::Value {
        json!({"type": "table", "table": self.name, "mirror": self.mirror, "destination": self.destination, "result": result})
    }

    fn restored(&self, done: &Restored, is_dry_run: bool) {
        let (output, point) = (&self.app.output, &done.point);
        for warning in &done.warnings {
            output.warning(format_args!("table {}: {warning}", self.name));
        }
        let mut json = self.json(if is_dry_run { "ready" } else { "restored" });
        json["point"] = list::describe(point, &point.id);
        json["files"] = done.size.files.into();
        json["bytes"] = done.size.bytes.into();
        json["written"] = json!(done.written);
        json["warnings"] = json!(done.warnings);
        let undone = point.undone.map_or("", |_| ", undone later");
        output.result(
            json,
            format_args!(
                "{} {} as of {} ({}, {}{undone}) to {}: {}",
                if is_dry_run {
                    "would restore"
                } else {
                    "restored"
                },
                self.name,
                point.id,
                list::operation(point),
                point.completed.format("%F %T"),
                self.destination,
                human::amount(done.size),
            ),
        );
    }

    fn absent(&self) {
        let text = format!("left out {}: it had no commit yet", self.name);
        self.app.output.result(self.json("absent"), text);
    }

    fn failed(&self, problem: &Problem) {
        self.app
            .output
            .failed_table(&self.name, self.json("failed"), problem);
    }
}
