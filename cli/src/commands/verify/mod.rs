mod advice;
mod erasure;
mod table;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use lakemirror_engine::fleet::PARALLEL_TABLES;
use lakemirror_engine::recovery::Moment;
use lakemirror_engine::{Location, Marker, Scope, Subscription, Table};
use serde_json::json;

use crate::app::App;
use crate::exit::{Exit, Result};
use crate::flags::Globs;
use crate::skipped::{self, RequireAll};
use crate::tables::{mirrored_tables, no_tables};
use crate::{flags, human, points};
use table::{Verified, Verifier};

/// Each holds a range of its listing in memory.
const TABLES_AT_ONCE: usize = 4;

const EXAMPLES: &str = "\
Examples:
  lakemirror verify s3://lake s3://standby/lake  # compare names and sizes
  lakemirror verify ./lake ./replica --deep      # compare content too
  lakemirror verify ./lake ./replica --explain   # list what is left behind, and why
  lakemirror verify s3://standby/lake            # check the mirror against itself
  lakemirror verify ./lake ./replica --erased-before 30d

Exits 1 on damage, in the mirror or in the source. Lag is no damage. For each damaged mirror it
prints the mildest command that mends it.";

/// Name every missing, extra, differing or dangling object, trusting no checkpoint
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_missing_positional = true)]
#[command(mut_arg("require_all", |flag| flag.requires("source")))]
pub struct Args {
    /// A table, or any folder or prefix above tables; without it the mirror is checked by itself
    source: Option<String>,
    /// Each table's mirror lies at the same relative path under this
    mirror: String,
    /// What to check [default: the scope that each mirror was made in]
    #[arg(long, value_parser = flags::scope())]
    scope: Option<Scope>,
    /// Compare content with the source's, not only sizes; this reads every object on both sides
    #[arg(long, requires = "source")]
    deep: bool,
    /// List each object of the source that the mirror rightly lacks, with the reason
    #[arg(long, requires = "source")]
    explain: bool,
    /// Instead, name each data file that was superseded or dropped by this commit or time, and remains
    #[arg(long, value_name = "POINT", value_parser = points::parse)]
    #[arg(requires = "source", conflicts_with_all = ["scope", "deep", "explain"])]
    erased_before: Option<Moment>,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    require_all: RequireAll,
}

pub async fn run(args: Args, app: &App) -> Result {
    let (source, mirror) = match &args.source {
        Some(source) => {
            let pair = app.pair(source, &args.mirror, Scope::default())?;
            (Some(pair.source), pair.mirror)
        }
        None => (None, app.mirror(&args.mirror)?),
    };
    let filter = args.globs.filter()?;
    let (mirrored, mut is_searched) = mirrored_tables(app, &mirror, &filter).await?;
    let has_replicas = source.is_none() || has_replicas(app, &mirror, &mirrored).await;
    let mut tables: BTreeMap<String, Table> = BTreeMap::new();
    let mut skipped = Vec::new();
    if let Some(source) = &source {
        let pair = args.globs.narrow(Subscription::new(
            source.clone(),
            mirror.clone(),
            Scope::default(),
        ));
        let coverage = app.stateless.coverage(&pair).await?;
        skipped = skipped::records(&pair, coverage.skipped);
        let found = coverage.found;
        found.problems.iter().for_each(|it| app.output.error(it));
        is_searched &= found.problems.is_empty();
        tables.extend(found.tables.into_iter().map(|it| (it.path.clone(), it)));
    }
    for table in mirrored {
        if !tables.contains_key(&table.path) && is_ours(app, source.as_ref(), &mirror, &table).await
        {
            skipped.retain(|it| !it.skipped.is_files_of(&table.path));
            tables.insert(table.path.clone(), table);
        }
    }
    if tables.is_empty() {
        skipped::print(&app.output, &skipped);
        return Err(no_tables(&mirror, &args.globs));
    }

    if let (Some(source), Some(moment)) = (&source, &args.erased_before) {
        let exit = erasure::run(app, (source, &mirror), tables.values(), moment).await;
        return Ok(if is_searched { exit } else { Exit::Trouble });
    }

    let verifier = Verifier {
        app,
        source,
        mirror,
        scope: args.scope,
        usual_scope: if has_replicas {
            Scope::Table
        } else {
            Scope::Timeline
        },
        deep: args.deep,
        explain: args.explain,
    };
    let verified = stream::iter(tables.values()).map(|it| verifier.verify(it));
    let verified: Vec<_> = verified.buffer_unordered(TABLES_AT_ONCE).collect().await;
    let mut verified: Vec<Verified> = verified.into_iter().flatten().collect();
    verified.sort_by(|a, b| a.name.cmp(&b.name));
    skipped::print(&app.output, &skipped);
    print_summary(app, &verified);
    let is_whole_root = is_searched && !args.globs.are_given();
    for advice in advice::for_all(&verifier, &verified, is_whole_root) {
        app.output.note(advice);
    }
    let is_sound = (verified.iter()).all(|it| matches!(it.result(), "ok" | "behind"));
    let exit = Exit::success_if(is_searched && is_sound);
    Ok(args.require_all.judge(&app.output, &skipped, exit))
}

fn print_summary(app: &App, verified: &[Verified]) {
    let (mut results, mut left_behind) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for table in verified {
        *results.entry(table.result()).or_default() += 1;
        for (reason, count) in &table.tally.left_behind {
            *left_behind.entry(*reason).or_default() += count;
        }
    }
    let words: Vec<String> = (results.iter().map(|(it, count)| format!("{count} {it}"))).collect();
    let text = format!(
        "{}: {}",
        human::count(verified.len(), "table"),
        words.join(", ")
    );
    let json = json!({"type": "summary", "tables": verified.len(), "results": results, "left_behind": left_behind});
    app.output.result(json, text.trim_end_matches(": "));
}

async fn has_replicas(app: &App, root: &Location, mirrored: &[Table]) -> bool {
    let markers = stream::iter(mirrored).map(async |table| {
        app.stateless
            .marker_if_readable(&root.join(&table.path))
            .await
    });
    let is_replica =
        async |marker: Option<Marker>| marker.is_some_and(|it| it.scope == Scope::Table);
    markers.buffered(PARALLEL_TABLES).any(is_replica).await
}

/// A table that only the mirror has may be another source's.
async fn is_ours(app: &App, source: Option<&Location>, mirror: &Location, table: &Table) -> bool {
    let (Some(source), Ok(mirror)) = (source, app.mirror_reader(mirror)) else {
        return true;
    };
    match Marker::read(&mirror.at(&table.path)).await {
        Ok(stored) => stored.is_some_and(|it| it.marker.source == source.join(&table.path)),
        Err(_) => true,
    }
}
