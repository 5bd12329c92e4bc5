use lakemirror_catalog::{Name, Standby};
use lakemirror_engine::{CatalogLocation, Problem, Scope, Subscription};

use crate::app::App;
use crate::catalogs::{self, DatabaseNames, SPELLING, Tally};
use crate::exit::{Exit, Failure, Result};
use crate::flags::{Globs, Roots};
use crate::tables::{mirrored_tables, no_tables};

const EXAMPLES: &str = "\
Examples:
  lakemirror catalog s3://lake s3://standby/lake --from glue://us-east-1 --to glue://us-west-2
  lakemirror catalog s3://lake s3://standby/lake --from glue://us-east-1 --to glue://us-east-1 \\
    --database-suffix _dr --dry-run

It finds entries by their locations. It never changes the source's entries, nor one that it did not
make, and a repeat writes only what has changed. Another account's catalog is glue://REGION/ACCOUNT.";

/// Register replicas in a standby Glue catalog, as their sources are registered
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    roots: Roots,
    /// The catalog that names the source's tables; it is only read
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location)]
    from: CatalogLocation,
    /// The standby catalog
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location)]
    to: CatalogLocation,
    #[command(flatten)]
    names: DatabaseNames,
    /// Take over standby entries that others made, where they name the table or its replica
    #[arg(long)]
    adopt: bool,
    /// Print what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    globs: Globs,
}

pub async fn run(args: Args, app: &App) -> Result {
    let pair = app.pair(&args.roots.source, &args.roots.mirror, Scope::Table)?;
    let catalogs = args.names.between(args.from, args.to);
    let subscription = Subscription {
        catalogs: Some(catalogs.clone()),
        ..args.globs.narrow(pair)
    };
    subscription.validate().map_err(Failure::usage)?;
    let (engine, writing) = (app.reading_engine().await?, catalogs::writing(args.dry_run));
    let (mirror, filter) = (&subscription.mirror, subscription.filter()?);
    let (tables, is_searched) = mirrored_tables(app, mirror, &filter).await?;
    let standby =
        Standby::new(&engine, &app.aws, (&subscription, &catalogs), writing)?.adopting(args.adopt);
    let survey = standby.survey().await?;
    if survey.entries.is_empty() && survey.problems.is_empty() {
        return Err(match tables.is_empty() {
            true => no_tables(mirror, &args.globs),
            false => Problem::invalid(
                &catalogs.from,
                format!("no entry there names a table under {}", subscription.source),
                "Check the region, and that your credentials may see the tables",
            )
            .into(),
        });
    }
    let register = async |entry: &Name| standby.register(entry).await;
    let tally = Tally::of(&app.output, (&catalogs.to, writing), survey, register).await;
    let replicas: Vec<_> = tables.iter().map(|it| mirror.join(&it.path)).collect();
    Ok(Exit::success_if(tally.finish(&replicas) && is_searched))
}
