//! One plan: files, then records, then the files that no record reaches any more.

mod audit;
mod changes;
mod follow;
mod guards;
mod publish;

use std::collections::BTreeMap;
use std::time::Duration;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{
    Context, Cursor, Depth, Next, Object, Plan, Problem, ProblemKind, Reader, Result, Scope,
    Transfer, Write,
};

pub use self::changes::Changes;
use self::changes::is_unordered;
use self::follow::Follow;
pub use self::guards::check_losses;
use self::publish::Publisher;
use crate::layout::{Layout, Tier};
use crate::manifests::{Manifests, Root};
use crate::names::{BRANCHES, Chain, Item, Line, Name};
use crate::records::Records;

/// Digests of the source's records, present only while the mirror is known to match them.
const WATCHED_DIGEST: &str = "paimonRecords";
const UNORDERED_DIGEST: &str = "paimonTagsAndSchemas";
/// How many files were left to copy when shares were last handed out.
const SHARED_COUNT: &str = "paimonFilesBeforeSharing";

/// More copies than this are spread over other invocations, where there are any.
const SHARED_FROM: usize = 2000;
const SHARING: &str = "other invocations are copying files";
/// A finished share wakes nobody.
const SHARE_POLL: Duration = Duration::from_secs(5);
const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// The write-once files of a plan.
#[derive(Default)]
struct Files {
    copies: BTreeMap<String, Transfer>,
    garbage: Vec<Object>,
    warnings: Vec<Problem>,
}

impl Files {
    fn copy(&mut self, transfer: Transfer) {
        self.copies.insert(transfer.key.clone(), transfer);
    }
}

fn incoming_roots(source: &Records, changes: &Changes) -> Vec<Root> {
    let names = changes.incoming.keys().filter(|name| name.item.is_root());
    names.filter_map(|name| source.root(name).ok()).collect()
}

/// The records whose change is worth a pass.
fn is_watched(name: &Name) -> bool {
    is_unordered(name)
        || matches!(
            name.item,
            Item::Link(Chain::Snapshots, _)
                | Item::Latest(Chain::Snapshots)
                | Item::Earliest(Chain::Snapshots)
        )
}

async fn watched_digest(source: &Reader) -> Result<String> {
    let (mut records, others) = futures::try_join!(
        Records::list_schemas_and_snapshots(source),
        Records::list_folders(source, &["tag/", BRANCHES])
    )?;
    records.absorb(others);
    records.forget_partial_branches();
    Ok(records.digest(is_watched))
}

pub async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    match cursor.get::<String>(WATCHED_DIGEST) {
        Some(seen) => Ok(seen == watched_digest(source).await?),
        None => Ok(false),
    }
}

pub async fn plan(context: Context<'_>) -> Result<Plan> {
    if context.shares_pending {
        return Ok(Plan {
            backfill: true,
            ..unfinished(context, Next::Recheck(SHARING.to_owned(), SHARE_POLL))
        });
    }
    let with_consumers = context.scope == Scope::Table;
    let (mut source, mut mirror) = futures::try_join!(
        Records::list(context.source, with_consumers),
        Records::list(context.mirror, with_consumers),
    )?;
    source.forget_partial_branches();
    match decide(context, &mut source, &mut mirror).await {
        Ok(Ok(plan)) => Ok(plan),
        // Halfway through a rollback or a fast-forward, a healthy table looks damaged.
        Ok(Err(damage))
            if source.torn
                || watched_digest(context.source).await? != source.digest(is_watched) =>
        {
            let reason = format!(
                "the source is changing ({}: {})",
                damage.object, damage.cause
            );
            Ok(unfinished(context, Next::Recheck(reason, RECHECK_AFTER)))
        }
        Ok(Err(problem)) | Err(problem) => Err(problem),
    }
}

/// The inner error is damage in the source, which may be passing; the outer is any other.
async fn decide<'r>(
    context: Context<'r>,
    source: &mut Records<'r>,
    mirror: &mut Records<'r>,
) -> Result<Result<Plan>> {
    let seen: Option<String> = context.cursor.get(UNORDERED_DIGEST);
    let thorough = context.depth >= Depth::Full
        || context.adopting
        || !context.missing.is_empty()
        || seen.is_none();
    let unordered_moved = seen != Some(source.digest(is_unordered));
    changes::load(source, mirror, thorough, thorough || unordered_moved).await?;
    if source.torn {
        return Ok(Err(Problem::unavailable(
            context.source.location(),
            "its records changed as they were read",
        )));
    }
    let mut changes = Changes::between(source, mirror);
    if let Err(held) = check_losses(source, mirror, &mut changes, context.depth.is_resync()) {
        return Ok(Err(held));
    }
    let routine = !thorough && changes.is_routine(mirror);
    if routine {
        changes.defer_small_expiry(mirror);
    }

    let mut files = None;
    if !routine || !changes.incoming.is_empty() || !changes.expired.is_empty() {
        let schema = match source.schema(&Line::Main).await {
            Err(damage) if damage.kind == ProblemKind::Invalid => return Ok(Err(damage)),
            schema => schema?,
        };
        guards::refuse_unsupported(source, &schema)?;
        let readers = vec![context.source, context.mirror];
        let manifests = &mut Manifests::new(readers, Layout::of(&schema), context.scope);
        if routine {
            let changes = &changes;
            files = Follow {
                context,
                source,
                mirror,
                manifests,
                changes,
            }
            .files()
            .await?;
        }
        if files.is_none() {
            files = match audit::files(context, source, mirror, manifests, &mut changes).await {
                Err(held) if held.holds() => return Ok(Err(held)),
                audited => Some(audited?),
            };
        }
    }
    Ok(assemble(
        context,
        source,
        mirror,
        changes,
        files.unwrap_or_default(),
    ))
}

fn assemble(
    context: Context<'_>,
    source: &Records,
    mirror: &Records,
    mut changes: Changes,
    files: Files,
) -> Result<Plan> {
    // A mirror that lacks the newest commit is not in sync; it still takes all that is whole.
    let newest = source
        .newest_snapshot(&Line::Main)
        .filter(|name| !mirror.has(name));
    let damage = newest.and_then(|name| changes.unreadable.remove(&name));
    let is_first_copy = mirror.newest_snapshot(&Line::Main).is_none();
    let is_snapshot = |name: &Name| {
        name.line == Line::Main && matches!(name.item, Item::Link(Chain::Snapshots, _))
    };
    // Schemas alone would read as an empty table.
    if let Some(damage) = &damage
        && is_first_copy
        && !changes.incoming.keys().any(is_snapshot)
    {
        return Err(damage.clone());
    }

    let arrivals = changes.incoming.keys().filter_map(|name| source.get(name));
    let mut plan = Plan {
        oldest_change: arrivals.map(|object| object.modified).min(),
        backfill: is_first_copy && !files.copies.is_empty(),
        warnings: files.warnings,
        ..unfinished(context, Next::More)
    };
    if !add_copies(context, files.copies.into_values().collect(), &mut plan) {
        return Ok(plan);
    }
    let garbage = &files.garbage[..files
        .garbage
        .len()
        .min(context.settings.files_per_plan.get())];
    // Paimon has no archive, so what expires is kept just as what is undone.
    let records = mirror
        .iter()
        .filter(|(name, _)| changes.displaces(name))
        .map(|(_, object)| object);
    // Adopted data, such as that of a commit stranded by a failover, may exist nowhere else.
    let kept_files = garbage
        .iter()
        .filter(|object| context.adopting || Tier::of(&object.key) != Tier::Data);
    plan.stages.together(
        "keep what goes",
        records.chain(kept_files).map(Write::set_aside),
    );
    let stages = &mut plan.stages;
    let newest = Publisher {
        source,
        mirror,
        changes: &changes,
        stages,
    }
    .publish();
    plan.last_instant = newest.map(|id| id.to_string());
    for tier in [Tier::List, Tier::Manifest, Tier::Data] {
        let of_tier = garbage
            .iter()
            .filter(|object| Tier::of(&object.key) == tier);
        plan.stages.together(
            "unreachable file",
            of_tier.map(|object| Write::delete(&object.key)),
        );
    }

    match damage {
        Some(damage) if plan.is_empty() => return Err(damage),
        None if garbage.len() == files.garbage.len() => finish(&mut plan, source, &changes),
        _ => {}
    }
    plan.warnings.extend(changes.unreadable.into_values());
    Ok(plan)
}

/// Returns whether they all fit this plan.
fn add_copies(context: Context<'_>, mut copies: Vec<Transfer>, plan: &mut Plan) -> bool {
    let (count, limit) = (copies.len(), context.settings.files_per_plan.get());
    // Shares are tried once: what they leave is copied here, where a failure is reported.
    let shares =
        context.can_share && count > SHARED_FROM.min(limit) && !was_shared(context, &copies);
    let fits = !shares && count <= limit;
    if !fits {
        plan.backfill = true;
        plan.progress = Some(format!("{count} files to copy"));
    }
    copies.sort_by_key(|copy| Tier::of(&copy.key));
    copies.truncate(limit);
    if shares {
        plan.cursor.set(SHARED_COUNT, count);
        plan.next = Next::Recheck(SHARING.to_owned(), SHARE_POLL);
        plan.shared = copies;
        return false;
    }
    for (tier, purpose) in [
        (Tier::Data, "data file"),
        (Tier::Manifest, "manifest"),
        (Tier::List, "manifest list"),
    ] {
        let of_tier = copies.iter().filter(|copy| Tier::of(&copy.key) == tier);
        plan.stages
            .together(purpose, of_tier.cloned().map(Write::Copy));
    }
    fits
}

fn finish(plan: &mut Plan, source: &Records, changes: &Changes) {
    plan.next = Next::Done;
    plan.cursor.remove(SHARED_COUNT);
    plan.cursor.set(WATCHED_DIGEST, source.digest(is_watched));
    // What was skipped must be compared again, so the digest must not match.
    let compared_all = !changes.unreadable.keys().any(is_unordered) && !source.lost_any();
    let digest = compared_all.then(|| source.digest(is_unordered));
    plan.cursor
        .set(UNORDERED_DIGEST, digest.unwrap_or_default());
}

/// Whether the last shares left as much to copy as there was before them.
fn was_shared(context: Context<'_>, copies: &[Transfer]) -> bool {
    context
        .cursor
        .get(SHARED_COUNT)
        .is_some_and(|before: usize| copies.len() >= before)
}

/// A plan without writes, whose cursor makes the next one an audit.
fn unfinished(context: Context<'_>, next: Next) -> Plan {
    let mut cursor = context.cursor.clone();
    cursor.remove(WATCHED_DIGEST);
    cursor.remove(UNORDERED_DIGEST);
    Plan {
        cursor,
        next,
        ..Plan::default()
    }
}
