//! The objects under `.hoodie/` that only one side has, and that no comparison reports.

use lakemirror_engine::verification::Fault::{Extra, Missing};
use lakemirror_engine::verification::Verdict::Note;
use lakemirror_engine::verification::{Check, LeftBehind, Reason};
use lakemirror_engine::{Object, Result, Scope};

use crate::diff::standing::Standing;
use crate::table::auxiliary::awaits_its_instant;
use crate::table::files::data_objects;
use crate::table::layout::{Key, META, METADATA_TABLE};
use crate::table::metadata_table::Indexes;
use crate::table::objects::{MetaObject, Omission};
use crate::table::state::TableState;
use crate::table::timeline::Action;

const OUT_OF_SCOPE: Omission = (
    Reason::OutOfScope,
    "scope `timeline` copies only the timeline",
);

/// Hears of each source object that the mirror rightly lacks.
pub(super) type Listener<'a> = &'a (dyn Fn(LeftBehind) + Send + Sync);

pub(super) fn tell(listener: Option<Listener<'_>>, object: &Object, (reason, detail): Omission) {
    if let Some(listener) = listener {
        listener(LeftBehind {
            key: object.key.clone(),
            size: object.size,
            reason,
            detail: detail.to_owned(),
        });
    }
}

pub(super) async fn find(
    check: Check<'_>,
    standing: &Standing,
    listener: Option<Listener<'_>>,
) -> Result<()> {
    let Some(source) = &standing.source else {
        return Ok(());
    };
    let is_replica = check.scope == Scope::Table;
    if !is_replica && listener.is_none() {
        return Ok(());
    }
    let verified_apart = [METADATA_TABLE];
    let has_one = is_replica && !Indexes::of(standing.mirror.properties()).is_empty();
    let skipped = &verified_apart[..usize::from(has_one || listener.is_none())];
    let live = source.archive_keys().await?.unwrap_or_default();
    let mut pairs = check.pairs(META).skipping(skipped);
    while let Some(pair) = pairs.next().await? {
        let kind = MetaObject::of(&pair.key, source.properties());
        match (&pair.source, &pair.mirror, kind) {
            (Some(_), None, MetaObject::Unknown) if is_replica => {
                let detail = "lakemirror does not know it, and a copy might not be safe";
                check.report(Note, Missing, &pair.key, detail);
            }
            (Some(original), None, kind) => {
                if let Some(why) = omission(source, check.scope, &live, &pair.key, kind) {
                    tell(listener, original, why);
                }
            }
            (None, Some(_), MetaObject::Unknown | MetaObject::MetadataTable) => {
                check.report(Note, Extra, &pair.key, "the source does not have it");
            }
            _ => {}
        }
    }
    if !is_replica {
        let mut data = data_objects(check.source, check.mirror, None);
        while let Some(pair) = data.next().await? {
            if let (Some(original), None) = (&pair.source, &pair.mirror) {
                tell(listener, original, OUT_OF_SCOPE);
            }
        }
    }
    Ok(())
}

/// `None` if the mirror should have it, which the comparisons report.
fn omission(
    source: &TableState,
    scope: Scope,
    live_history: &[String],
    key: &String,
    kind: MetaObject,
) -> Option<Omission> {
    let timeline = source.timeline();
    let old_history = (Reason::Superseded, "the live history no longer includes it");
    match kind {
        MetaObject::Omitted(why) => Some(why),
        MetaObject::Timeline(Key::Manifest(version)) => {
            (version != source.history_version()).then_some(old_history)
        }
        MetaObject::Timeline(Key::HistoryFile(_)) => {
            (!live_history.contains(key)).then_some(old_history)
        }
        MetaObject::Timeline(Key::Instant(_)) if scope == Scope::Table => {
            let file = timeline.files().find(|file| file.object.key == *key)?;
            if file.is_runnable_plan() && !timeline.has_completed(&file.id()) {
                let why = "a writer on the replica would run this plan against the source";
                return Some((Reason::Withheld, why));
            }
            let is_withheld = file.is_completed()
                && file.name.action == Action::DeltaCommit
                && source.is_withheld(&file.name.requested);
            let why = "the data table's instant has not completed";
            is_withheld.then_some((Reason::Withheld, why))
        }
        MetaObject::Timeline(_) => None,
        _ if scope == Scope::Timeline => Some(OUT_OF_SCOPE),
        MetaObject::Auxiliary => {
            let is_pending = awaits_its_instant(key, timeline);
            is_pending.then_some((Reason::Uncommitted, "its instant has not completed"))
        }
        MetaObject::MetadataTable => Some((
            Reason::Withheld,
            "the replica goes without a metadata table",
        )),
        MetaObject::Unknown => None,
    }
}
