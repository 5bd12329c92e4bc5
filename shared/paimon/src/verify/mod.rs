//! `verify`: each side against itself, one against the other, and then every object that is left.

mod account;
mod compare;
mod examined;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use lakemirror_engine::verification::{Check, Fault, Finding, LeftBehind, Verdict, Writers};
use lakemirror_engine::{Problem, Result, Scope, Settings};

use self::account::Account;
use self::compare::{compare_files, compare_records};
use self::examined::Examined;
use crate::diff::losses::Losses;
use crate::diff::{RecordDiff, may_be_refilled, schemas};
use crate::examine::Damage;
use crate::layout::Layout;
use crate::manifests::refuse_external;
use crate::metadata::Schema;
use crate::names::{Branch, Chain, Item, Name};
use crate::options;
use crate::records::Records;

pub async fn verify(
    check: Check<'_>,
    writers: Writers,
    left_behind: Option<&(dyn Fn(LeftBehind) + Send + Sync)>,
) -> Result<()> {
    let reported = Mutex::new(BTreeSet::new());
    let keys = || reported.lock().unwrap_or_else(PoisonError::into_inner);
    let note_and_report = |finding: Finding| {
        keys().insert(finding.key.clone());
        (check.findings)(finding);
    };
    let check = Check {
        findings: &note_and_report,
        ..check
    };
    // The mirror first, so that it is never ahead of the source that it is compared with.
    let mirror = Examined::of(check.mirror, check.scope, Scope::Table).await?;
    let listed = left_behind.map_or(check.scope, |_| Scope::Table);
    let mut source = match check.source {
        Some(source) => Some(Examined::of(source, check.scope, listed).await?),
        None => None,
    };
    let schema = match &mut source {
        Some(source) => supported_schema(source, check.scope).await?,
        None => None,
    };
    let shares = |key: &str| {
        source
            .as_ref()
            .is_some_and(|it| it.found.damage.contains_key(key))
    };
    mirror.report_damage(&check, "in the mirror", |damage| {
        match shares(&damage.flaw.key) {
            true => Verdict::SourceDamage,
            false => Verdict::MirrorDamage,
        }
    });
    check_hints(&check, &mirror);
    account::report_extras(&check, &mirror, source.as_ref());
    let Some(source) = &mut source else {
        return Ok(());
    };
    source.records.set_apart_partial_branches();
    let mut diff = RecordDiff::between(&source.records, &mirror.records);
    let held = hold(source, &mirror, &mut diff, schema.as_ref(), check.scope).await?;
    let lost_schema = source
        .found
        .damage
        .keys()
        .find(|key| Name::parse(key).is_some());
    let doubt = (held.as_ref().map(|held| held.object.clone()))
        .or(lost_schema.map(|key| source.records.reader.url(key).to_string()));
    let is_refilling = match doubt.filter(|_| writers == Writers::MayBeAtWork) {
        Some(object) => may_be_refilled(&mut source.records, &mirror.records, &object).await?,
        None => false,
    };
    let held = held.filter(|_| !is_refilling);
    source.report_damage(&check, "in the source", |it| {
        judge(&source.records, it, writers, is_refilling)
    });
    compare_records(&check, source, &mirror, &diff, held.as_ref());
    compare_files(&check, source, &mirror).await?;
    let account = Account {
        check,
        source,
        mirror: &mirror,
        diff: &diff,
        reported: std::mem::take(&mut *keys()),
    };
    account.source_objects(left_behind.unwrap_or(&|_| {}));
    let damage = source.found.damage.values();
    let lasting = damage
        .filter(|it| judge(&source.records, it, writers, is_refilling) == Verdict::SourceDamage);
    let damaged: BTreeSet<&Name> = lasting.flat_map(|it| &it.records).collect();
    account.mirror_objects(held.is_some(), &damaged);
    Ok(())
}

/// Whether a flaw of the source is damage, or what a healthy table shows in mid-operation.
fn judge(source: &Records, damage: &Damage, writers: Writers, is_refilling: bool) -> Verdict {
    let is_missing = damage.flaw.fault == Fault::Dangling;
    let is_schema = Name::parse(&damage.flaw.key).is_some();
    // `ExpireSnapshotsImpl` deletes the files of old snapshots before the snapshots, and before
    // 1.2 `RollbackHelper` those of undone tags before the tags.
    let may_be_leaving = |name: &Name| {
        let newest = source.ids(&name.branch, Chain::Snapshots).pop_last();
        match name.item {
            _ if writers == Writers::Stopped => false,
            Item::Numbered(_, id) => Some(id) < newest,
            _ => source
                .root(name)
                .is_ok_and(|tag| Some(tag.snapshot.id) > newest),
        }
    };
    let all = |is: &dyn Fn(&Name) -> bool| damage.records.iter().all(is);
    if is_missing && is_schema && is_refilling || all(&|name| !source.has(name)) {
        Verdict::Lag
    } else if all(&|name| {
        source.is_below_earliest(name) || is_missing && !is_schema && may_be_leaving(name)
    }) {
        Verdict::Note
    } else {
        Verdict::SourceDamage
    }
}

/// The source's newest schema, if it has a whole one. A table that a pass refuses is refused alike.
async fn supported_schema(source: &mut Examined<'_>, scope: Scope) -> Result<Option<Schema>> {
    let table = source.records.reader;
    // Every record is loaded, so an error is damage, which the examination has found.
    let Ok(schema) = source.records.schema(&Branch::Main).await else {
        return Ok(None);
    };
    options::refuse_unsupported(table, &schema, scope)?;
    for (file, _) in source.found.reached.values() {
        refuse_external(table, file)?;
    }
    Ok(Some(schema))
}

/// Why the records that the source has lost would hold a pass.
async fn hold(
    source: &Examined<'_>,
    mirror: &Examined<'_>,
    diff: &mut RecordDiff,
    schema: Option<&Schema>,
    scope: Scope,
) -> Result<Option<Problem>> {
    let (source, mirror) = (&source.records, &mirror.records);
    let losses = Losses {
        source,
        mirror,
        scope,
        are_accepted: false,
    };
    let checked = losses.check(diff);
    let Some(schema) = schema else {
        return Ok(checked.err());
    };
    if let Err(held) = checked.and_then(|()| losses.check_branches_read(schema)) {
        return Ok(Some(held));
    }
    let roots = source.roots(source.names());
    let at_once = Settings::default().files_per_plan.get();
    let used = schemas::in_use(
        &diff.pruned,
        &roots,
        [source, mirror],
        &Layout::of(schema),
        at_once,
    )
    .await?;
    Ok(used.first().map(|schema| losses.schema_in_use(schema)))
}

fn check_hints(check: &Check<'_>, mirror: &Examined) {
    let records = &mirror.records;
    for name in records.names().filter(|name| mirror.stood_still(name)) {
        let (Item::Latest(chain) | Item::Earliest(chain)) = name.item else {
            continue;
        };
        let key = name.to_string();
        let Some(id) = records.hint(name) else {
            check.report(
                Verdict::Lag,
                Fault::Unreadable,
                &key,
                "it holds no id, so readers list instead",
            );
            continue;
        };
        let target = name.branch.name(Item::Numbered(chain, id));
        if !records.has(&target) && !mirror.after.has(&target) {
            check.report(
                Verdict::MirrorDamage,
                Fault::Dangling,
                &target.to_string(),
                format!("{key} points at it"),
            );
        } else if name.item == Item::Latest(chain)
            && records.ids(&name.branch, chain).last() != Some(&id)
        {
            check.report(
                Verdict::Lag,
                Fault::Differing,
                &key,
                "it is behind the mirror's newest snapshot",
            );
        }
    }
}
