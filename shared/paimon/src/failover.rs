//! `promote` and `failback`. Paimon's metadata holds no absolute paths and no pending plans, so a
//! replica needs nothing removed: only its hints must be right before a writer trusts them.

use std::collections::BTreeSet;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::promotion::{Commit, Promotion};
use lakemirror_engine::{Location, Problem, Reader, Result, Scope, Time, Write, reserved};

use crate::examine::Examination;
use crate::inventory::Inventory;
use crate::manifests::Root;
use crate::metadata::Schema;
use crate::names::{BRANCHES, Branch, Chain, Item, Name, last_segment};
use crate::options;
use crate::records::Records;
use crate::step::Step;

/// The commit identifier of every batch writer.
const BATCH: i64 = i64::MAX;

async fn load_all(table: &Reader) -> Result<Records<'_>> {
    let mut records = Records::list(table, false).await?;
    records
        .load(records.names().cloned().collect::<Vec<_>>())
        .await?;
    Ok(records)
}

/// The snapshots of a branch that can be decoded, oldest first.
fn snapshots(records: &Records, branch: &Branch) -> Vec<Root> {
    let ids = records.ids(branch, Chain::Snapshots).into_iter();
    ids.filter_map(|id| {
        records
            .root(&branch.name(Item::Numbered(Chain::Snapshots, id)))
            .ok()
    })
    .collect()
}

fn commit(root: &Root) -> Commit {
    Commit {
        id: root.label(),
        action: root.snapshot.commit_kind.to_lowercase(),
        time: Time::from_timestamp_millis(root.snapshot.time_millis),
    }
}

pub async fn promotion(mirror: &Reader) -> Result<Promotion> {
    let mut records = load_all(mirror).await?;
    let mut inventory = Inventory::list(mirror, Scope::Table).await?;
    let refusal = |key: &str, cause: String| {
        let remedy = "Let a pass finish, or see what `lakemirror verify` finds in the mirror";
        Err(Problem::refused(
            mirror.url(key),
            format!("{cause}, so the replica is no whole table"),
            remedy,
        ))
    };
    let unfinished = || refusal("", "its first copy has not finished".to_owned());
    if records.first_schema().is_none() {
        return unfinished();
    }
    let schema = records.schema(&Branch::Main).await?;
    let heads = records.heads(&schema);
    if heads.is_empty()
        && inventory.files().next().is_some()
        && !has_dropped_a_branch(mirror).await?
    {
        return unfinished();
    }
    for branch in options::branches_read(&schema) {
        if records.schema_ids(&branch).is_empty() {
            let key = branch.name(Item::Schema(0)).to_string();
            return refusal(
                &key,
                "the table's options name this branch, which is missing".to_owned(),
            );
        }
    }
    let names: Vec<Name> = records.names().cloned().collect();
    let mut promotion = Promotion::default();
    for (key, damage) in Examination::of(&records, &names, &mut inventory, Scope::Table)
        .await?
        .damage
    {
        let cause = format!("it {}", damage.flaw.cause);
        let is_vital = |name: &Name| {
            heads.contains(name) || name.branch == Branch::Main && !name.item.is_root()
        };
        if damage.records.iter().any(is_vital) {
            return refusal(&key, cause);
        }
        let remedy = "The newest snapshot is whole; do not read the older one, tag or branch that needs this";
        promotion
            .warnings
            .push(Problem::invalid(mirror.url(&key), cause, remedy));
    }

    for branch in records.branches() {
        let hints = mend_hints(&records, &branch);
        promotion.stages.one_by_one(Step::Hint.into(), hints);
    }
    let mut commits: Vec<Root> = (heads.iter())
        .flat_map(|head| snapshots(&records, &head.branch))
        .collect();
    if heads.len() > 1 {
        commits.sort_by_key(|root| root.snapshot.time_millis);
    }
    promotion.last_commit = commits.last().map(commit);
    promotion.stream_checkpoint = commits.iter().rev().find_map(|Root { snapshot, .. }| {
        let checkpoint = snapshot.commit_identifier.filter(|id| *id != BATCH)?;
        Some(format!(
            "checkpoint {checkpoint} of commit user {}",
            snapshot.commit_user.as_ref()?
        ))
    });
    promotion
        .warnings
        .extend(options_with_paths(&schema, mirror));
    promotion
        .warnings
        .extend(options::outside_blobs(mirror, &schema));
    promotion.catalog_statements = catalog_statements(&mirror.location());
    Ok(promotion)
}

/// A table whose only snapshots were those of a dropped branch is empty, and keeps their files.
async fn has_dropped_a_branch(mirror: &Reader) -> Result<bool> {
    let kept = mirror.objects(reserved::ASIDE).await?;
    let mut originals = kept.iter().filter_map(|it| reserved::original(&it.key));
    Ok(originals.any(|(_, key)| key.starts_with(BRANCHES)))
}

/// A pass may have stopped between a snapshot and its hints. Below a gap, a writer that trusted
/// LATEST would fill ids under snapshots that already exist.
fn mend_hints(records: &Records, branch: &Branch) -> Vec<Write> {
    let ids = records.ids(branch, Chain::Snapshots);
    let Some(&newest) = ids.last() else {
        return Vec::new();
    };
    let run = (0..=newest)
        .rev()
        .take_while(|id| ids.contains(id))
        .last()
        .unwrap_or(newest)..=newest;
    let (latest, earliest) = (
        branch.name(Item::Latest(Chain::Snapshots)),
        branch.name(Item::Earliest(Chain::Snapshots)),
    );
    let put = |name: &Name, id: u64| {
        Write::replace(name.to_string(), id.to_string().into(), records.get(name))
    };
    let mut writes = Vec::new();
    if records.has(&latest) && records.hint(&latest) != Some(newest) {
        writes.push(put(&latest, newest));
    }
    if !records
        .hint(&earliest)
        .or(ids.first().copied())
        .is_some_and(|id| run.contains(&id))
    {
        writes.push(put(&earliest, *run.start()));
    }
    writes
}

fn options_with_paths(schema: &Schema, mirror: &Reader) -> Vec<Problem> {
    // Paimon replaces `path` with the location at which it opened the table.
    let with_paths = schema
        .options()
        .filter(|(option, value)| *option != "path" && value.contains(":/"));
    let warning = |(option, value)| {
        let cause = format!("its option '{option}' still names {value}");
        Problem::invalid(
            mirror.location(),
            cause,
            "Change it before a writer starts, if that place is lost",
        )
    };
    with_paths.map(warning).collect()
}

fn catalog_statements(table: &Location) -> Vec<String> {
    let literal = |location: &Location| {
        format!(
            "'{}'",
            location.without_server().to_string().replace('\'', "''")
        )
    };
    let (database, name) = last_segment(table.path());
    let (warehouse, database) = last_segment(database);
    match database.strip_suffix(".db") {
        Some(database) => vec![
            format!("-- Flink: the table is {database:?}.{name:?} in this catalog"),
            format!(
                "CREATE CATALOG replica WITH ('type' = 'paimon', 'warehouse' = {});",
                literal(&table.with_path(warehouse))
            ),
        ],
        None => vec![
            "-- Spark, in a Paimon catalog with a Hive metastore".to_owned(),
            format!(
                "CREATE TABLE `{}` USING paimon LOCATION {};",
                name.replace('`', "``"),
                literal(table)
            ),
        ],
    }
}

/// On each branch, the snapshots after the last one that the promoted table still has in any form.
pub async fn stranded(former: &Reader, promoted: &Reader) -> Result<Vec<Commit>> {
    let (former, promoted) = futures::try_join!(load_all(former), load_all(promoted))?;
    let roots = promoted
        .names()
        .filter(|name| name.item.is_root())
        .filter_map(|name| promoted.root(name).ok());
    let shared: BTreeSet<String> = roots
        .map(|root| root.snapshot.delta_manifest_list)
        .collect();
    let mut commits = Vec::new();
    for branch in former.branches() {
        let snapshots = snapshots(&former, &branch);
        let after = snapshots
            .rsplit(|root| shared.contains(&root.snapshot.delta_manifest_list))
            .next();
        commits.extend(after.into_iter().flatten().map(commit));
    }
    commits.sort_by_key(|commit| commit.time);
    Ok(commits)
}
