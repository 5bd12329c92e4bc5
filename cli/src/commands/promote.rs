use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use lakemirror_engine::failover::Readiness;
use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::promotion::PromotionOptions;
use lakemirror_engine::{Engine, Location, Problem, Time, Write};
use serde_json::json;

use crate::app::App;
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::flags::{Globs, Pace};
use crate::human;
use crate::passes::when_free;
use crate::stop::Stop;
use crate::tables::{mirrored_tables, no_tables};
use lakemirror_engine::fleet::{PARALLEL_TABLES, table_name};

/// A state table in a region that is down may never answer.
const STATE_PATIENCE: Duration = Duration::from_secs(10);
/// For each kind of removal; `--json` has them all.
const KEYS_SHOWN: usize = 20;

const EXAMPLES: &str = "\
Examples:
  lakemirror promote s3://standby/lake --dry-run  # a drill: replication keeps running
  lakemirror promote s3://standby/lake --state dynamodb://TABLE
  lakemirror promote ./replica/trips --without-metadata-table --yes

It needs only the mirror, and can be repeated. No pass changes a promoted table again; `lakemirror
failback` makes the old source its mirror.";

/// Make replicas safe to write, and stop mirroring into them for good
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A replica, or any folder or prefix above replicas
    mirror: String,
    /// Print where each table stands and what would go, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Drop Hudi's metadata table; the first writer builds a new one
    #[arg(long)]
    without_metadata_table: bool,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

struct Replica {
    name: String,
    location: Location,
    last_contact: Option<Time>,
}

pub async fn run(args: Args, app: &App) -> Result {
    let root = app.mirror(&args.mirror)?;
    let (tables, mut all_is_well) = mirrored_tables(app, &root, &args.globs.filter()?).await?;
    if tables.is_empty() {
        return Err(no_tables(&root, &args.globs));
    }
    let engine = &engine(app, &root, args.dry_run)
        .await
        .with_concurrency(args.pace.writes());
    let options = PromotionOptions {
        without_metadata_table: args.without_metadata_table,
    };
    let replicas = stream::iter(&tables).map(async |table| {
        let location = root.join(&table.path);
        let record = engine.state.table(&location).await;
        let last_contact = record
            .ok()
            .flatten()
            .and_then(|it| it.checkpoint.last_contact);
        Replica {
            name: table_name(&root, table),
            location,
            last_contact,
        }
    });
    let mut replicas: Vec<Replica> = replicas.buffered(PARALLEL_TABLES).collect().await;

    if args.dry_run || !args.yes {
        let previews = stream::iter(replicas)
            .map(async |it| (engine.preview_promotion(&it.location, options).await, it));
        let mut previews = previews.buffered(PARALLEL_TABLES);
        replicas = Vec::new();
        while let Some((preview, replica)) = previews.next().await {
            all_is_well &= replica.print(app, &preview, false);
            if preview.is_ok_and(|it| !it.marker.is_writable()) {
                replicas.push(replica);
            }
        }
        if args.dry_run || replicas.is_empty() {
            return Ok(Exit::success_if(all_is_well));
        }
        let count = human::count(replicas.len(), "table");
        confirm(
            app,
            &format!("Promote {count}? Mirroring into them stops for good."),
        )?;
    }

    let stop = Stop::on_signal(&app.output)?;
    let promotions = stream::iter(&replicas).map(async |replica| {
        let promote = async |budget: &_| engine.promote(&replica.location, options, budget).await;
        (
            when_free(app, &replica.location, (&stop, args.pace.wait), promote).await,
            replica,
        )
    });
    let mut promotions = promotions.buffer_unordered(PARALLEL_TABLES);
    while let Some((promoted, replica)) = promotions.next().await {
        all_is_well &= replica.print(app, &promoted.map(|it| it.done), true);
    }
    Ok(Exit::success_if(all_is_well))
}

/// With the state store if it answers, for its leases. The fence needs none.
async fn engine(app: &App, root: &Location, only_reads: bool) -> Engine {
    let open = async {
        let engine = match only_reads {
            true => app.reading_engine().await,
            false => app.engine().await,
        };
        let engine = engine.map_err(|failure| failure.problem)?;
        engine.state.table(root).await?;
        Ok::<_, Problem>(engine)
    };
    let cause = match tokio::time::timeout(STATE_PATIENCE, open).await {
        Ok(Ok(engine)) => return engine,
        Ok(Err(problem)) => format!("{}: {}", problem.object, problem.cause),
        Err(_) => "it does not answer".to_owned(),
    };
    app.output
        .warning(format_args!("going on without the state store ({cause})"));
    app.engine_on(Arc::new(MemoryState::default()))
}

impl Replica {
    /// Returns whether it is, or can be, promoted.
    fn print(
        &self,
        app: &App,
        result: &lakemirror_engine::Result<Readiness>,
        is_done: bool,
    ) -> bool {
        let output = &app.output;
        let Readiness { marker, promotion } = match result {
            Ok(readiness) => readiness,
            Err(problem) => {
                if output.json {
                    output.json_line(json!({"type": "table", "table": self.name, "mirror": self.location, "result": "failed", "problem": problem}));
                }
                output.error(format_args!("table {}: {problem}", self.name));
                return false;
            }
        };
        let result = match (marker.is_writable(), is_done) {
            (true, _) => "already_promoted",
            (false, true) => "promoted",
            (false, false) => "ready",
        };
        let mut removed: Vec<(&str, Vec<&str>)> = Vec::new();
        for stage in &promotion.stages {
            let deletes = stage
                .writes
                .iter()
                .filter(|it| matches!(it, Write::Delete { .. }));
            let keys = deletes.map(Write::key);
            match removed
                .iter_mut()
                .find(|(purpose, _)| *purpose == stage.purpose)
            {
                Some((_, earlier)) => earlier.extend(keys),
                None => removed.push((&stage.purpose, keys.collect())),
            }
        }
        removed.retain(|(_, keys)| !keys.is_empty());
        for warning in &promotion.warnings {
            output.warning(format_args!("table {}: {warning}", self.name));
        }
        if output.json {
            let removed = removed.iter().flat_map(|(why, keys)| {
                keys.iter().map(move |key| json!({"key": key, "why": why}))
            });
            output.json_line(json!({
                "type": "table",
                "table": self.name,
                "source": marker.source,
                "mirror": self.location,
                "format": marker.format,
                "result": result,
                "last_commit": promotion.last_commit,
                "last_contact": self.last_contact,
                "stream_checkpoint": promotion.stream_checkpoint,
                "redo_plan": marker.redo,
                "removed": removed.collect::<Vec<_>>(),
                "catalog_statements": promotion.catalog_statements,
                "warnings": promotion.warnings,
            }));
            return true;
        }
        output.line(format_args!(
            "{} {}  ({})",
            result.replace('_', " "),
            self.name,
            self.location
        ));
        let field = |name: &str, value: &str| output.line(format_args!("  {name:<20} {value}"));
        field("source", &marker.source.to_string());
        let contact = self
            .last_contact
            .map(|at| format!("{} ({})", at.format("%F %T UTC"), human::ago(Some(at))));
        field(
            "last source contact",
            contact
                .as_deref()
                .unwrap_or("not known to this state store"),
        );
        if marker.redo && !is_done {
            field(
                "redo plan",
                "a rebuild broke off; it is finished first, and only then is the rest known",
            );
            return true;
        }
        let commit = promotion
            .last_commit
            .as_ref()
            .map(|it| format!("{} ({})", it.id, it.action));
        field("last commit", commit.as_deref().unwrap_or("none"));
        field(
            "stream checkpoint",
            promotion
                .stream_checkpoint
                .as_deref()
                .unwrap_or("none recorded"),
        );
        if removed.is_empty() && !marker.is_writable() {
            field("to remove", "nothing");
        }
        for (purpose, keys) in &removed {
            output.line(format_args!(
                "  {purpose}: {}",
                human::count(keys.len(), "object")
            ));
            keys.iter()
                .take(KEYS_SHOWN)
                .for_each(|key| output.line(format_args!("    {key}")));
            if keys.len() > KEYS_SHOWN {
                output.line(format_args!("    and {} more", keys.len() - KEYS_SHOWN));
            }
        }
        output.line("  to point a catalog at it:");
        for statement in &promotion.catalog_statements {
            output.line(format_args!("    {statement}"));
        }
        true
    }
}
