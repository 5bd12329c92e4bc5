mod replica;

use futures::stream::FuturesOrdered;
use futures::{StreamExt, stream};
use lakemirror_catalog::{Move, Writing};
use lakemirror_engine::failover::Readiness;
use lakemirror_engine::fleet::{PARALLEL_TABLES, table_name};
use lakemirror_engine::promotion::PromotionOptions;
use lakemirror_engine::{CatalogLocation, Engine, Location, Table};
use tokio::sync::Semaphore;

use crate::app::App;
use crate::catalogs::{self, SPELLING};
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::exposure::Assessor;
use crate::flags::{Globs, Pace};
use crate::human;
use crate::passes::when_free;
use crate::stop::Stop;
use crate::tables::required_tables;
use replica::{Printer, Replica};

const EXAMPLES: &str = "\
Examples:
  lakemirror promote s3://standby/lake --dry-run  # what would be lost; replication keeps running
  lakemirror promote s3://standby/lake --state dynamodb://TABLE --catalog glue://us-east-1
  lakemirror promote ./replica/trips --without-metadata-table --yes

It needs only the mirror, and can be repeated. Doubtful tables come first. No pass changes a promoted
table again; `lakemirror failback` makes the old source its mirror.";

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
    /// Point this Glue catalog's entries at the promoted tables, partitions included
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location)]
    catalog: Option<CatalogLocation>,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let root = app.mirror(&args.mirror)?;
    let (tables, mut all_is_well) = required_tables(app, &root, &args.globs).await?;
    // The state store gives leases and checkpoints. The fence needs neither.
    let engine = app.engine_if_it_answers(&root, args.dry_run).await;
    let engine = &engine.with_concurrency(args.pace.writes());
    let options = PromotionOptions {
        without_metadata_table: args.without_metadata_table,
    };
    let scheme = args.mirror.split("://").next().unwrap_or_default();
    let printer = Printer {
        output: &app.output,
        scheme: ["s3a", "s3n"]
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(scheme)),
        shows_statements: args.catalog.is_none(),
    };
    let takeover = catalogs::Takeover {
        app,
        catalog: args.catalog.as_ref(),
        root: &root,
        globs: &args.globs,
        found: tables.len(),
    };
    let (mut replicas, mut moves) = (assess(engine, &root, &tables).await, Vec::new());

    if args.dry_run || !args.yes {
        let previews = stream::iter(replicas)
            .map(async |it| (engine.preview_promotion(&it.location, options).await, it));
        let (mut previews, mut planned) = (previews.buffered(PARALLEL_TABLES), Vec::new());
        replicas = Vec::new();
        while let Some((preview, replica)) = previews.next().await {
            printer.print(&replica, &preview, false);
            all_is_well &= preview.is_ok();
            let Ok(preview) = preview else { continue };
            // Until its redo plan is finished, a replica may be no table.
            planned.extend((!preview.marker.redo).then(|| move_to(&replica, &preview)));
            match preview.marker.is_writable() {
                true => moves.push(move_to(&replica, &preview)),
                false => replicas.push(replica),
            }
        }
        let catalog_is_well = takeover.hand_over(&planned, Writing::DryRun).await;
        if args.dry_run || replicas.is_empty() && (moves.is_empty() || args.catalog.is_none()) {
            return Ok(Exit::success_if(all_is_well && catalog_is_well));
        }
        confirm(app, &question(&replicas, args.catalog.as_ref()))?;
    }

    // Results keep their order, while a table that waits for its lease holds up no other.
    let (stop, slots) = (
        Stop::on_signal(&app.output)?,
        Semaphore::new(PARALLEL_TABLES),
    );
    let promotions = replicas.iter().map(async |replica| {
        let _slot = slots.acquire().await;
        let promote = async |budget: &_| engine.promote(&replica.location, options, budget).await;
        let promoted = when_free(app, &replica.location, (&stop, args.pace.wait), promote).await;
        (promoted.map(|it| it.done), replica)
    });
    let mut promotions: FuturesOrdered<_> = promotions.collect();
    while let Some((promoted, replica)) = promotions.next().await {
        printer.print(replica, &promoted, true);
        all_is_well &= promoted.is_ok();
        moves.extend(promoted.map(|done| move_to(replica, &done)));
    }
    let handed_over = stop
        .unless_stopped(takeover.hand_over(&moves, Writing::ForReal))
        .await;
    if let Some(catalog) = args.catalog.as_ref().filter(|_| handed_over != Some(true)) {
        app.output.note(format_args!(
            "{catalog} may still name the source. Run this command again before any writer starts."
        ));
        all_is_well = false;
    }
    Ok(Exit::success_if(all_is_well))
}

/// The most doubtful first.
async fn assess(engine: &Engine, root: &Location, tables: &[Table]) -> Vec<Replica> {
    let assessor = Assessor::new(engine).await;
    let replicas = stream::iter(tables).map(async |table| {
        let location = root.join(&table.path);
        Replica {
            name: table_name(root, table),
            exposure: assessor.assess(&location).await,
            location,
        }
    });
    let mut replicas: Vec<Replica> = replicas.buffered(PARALLEL_TABLES).collect().await;
    replicas.sort_by_key(|it| it.exposure.rank());
    replicas
}

fn move_to(replica: &Replica, Readiness { marker, .. }: &Readiness) -> Move {
    Move {
        from: vec![marker.source.clone()],
        to: replica.location.clone(),
        format: marker.format.clone(),
    }
}

fn question(replicas: &[Replica], catalog: Option<&CatalogLocation>) -> String {
    let mut tables = human::count(replicas.len(), "table");
    let doubtful = replicas
        .iter()
        .filter(|it| it.exposure.is_doubtful())
        .count();
    if doubtful > 0 {
        tables += &format!(" ({doubtful} doubtful)");
    }
    let warning = "Mirroring into them stops for good.";
    match catalog {
        Some(catalog) if replicas.is_empty() => format!("Point {catalog} at the promoted tables?"),
        Some(catalog) => format!("Promote {tables}, and point {catalog} at them? {warning}"),
        None => format!("Promote {tables}? {warning}"),
    }
}
