//! Answering an event in scope `timeline` without listing the mirror.
//!
//! Most events find the source as the last pass left it, or with nothing new but pending files.
//! The checkpoint's digest of the source's listing proves that. A plan made here only adds pending
//! files; whatever else changes the mirror rests on a listing of it.

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Context, Depth, Plan, Reader, Result};

use super::ahead::Ahead;
use super::order::copy_pending_for_readers;
use crate::diff::observe::confirmation;
use crate::diff::{MirrorState, TimelineCursor};
use crate::table::layout::{Key, Layout, PROPERTIES};
use crate::table::listing::{Digest, Listed};
use crate::table::timeline::InstantFile;

/// Asking the mirror for more keys than this costs as much as listing it.
const MOST_KEYS: usize = 12;

/// `None` if both sides must be compared. The full comparison reuses these responses.
pub(super) async fn plan(
    context: &Context<'_>,
    seen: &TimelineCursor,
    ahead: &Ahead,
) -> Result<Option<Plan>> {
    let (Some(layout), Some(digest)) = (&seen.layout, seen.timeline_digest) else {
        return Ok(None);
    };
    if !suits(context, layout) {
        return Ok(None);
    }
    let (source, mirror) = (&ahead.source.early, &ahead.mirror.early);
    let listed = Listed::read(source, layout).await?;
    let Some(new) = added_since(digest, &listed) else {
        // A listing of several pages may be repeated, and is confirmed only after that.
        if listed.snapshot {
            let (_, (properties, _), ()) = futures::try_join!(
                MirrorState::read(mirror, layout, context.depth),
                confirmation(source, mirror, layout),
                ask_for_archives(source, mirror, seen)
            )?;
            // Changed properties call for another listing, which these answers would precede.
            if !seen.has_properties(&properties.fetched.object) {
                ahead.source.forget();
            }
        }
        return Ok(None);
    };
    let (is_settled, is_as_recorded) = futures::try_join!(
        source_has_nothing_else(context, seen),
        mirror_is_as_recorded(context, &listed, &new)
    )?;
    if !(is_settled && is_as_recorded) {
        return Ok(None);
    }
    let mut plan = Plan {
        cursor: context.cursor.clone(),
        last_instant: listed.timeline.last_commit().map(|it| it.id.time.clone()),
        oldest_change: new.iter().map(|file| file.object.modified).min(),
        ..Plan::default()
    };
    copy_pending_for_readers(&mut plan.stages, new);
    let seen = TimelineCursor {
        timeline_digest: Some(listed.digest),
        ..seen.clone()
    };
    seen.store(&mut plan.cursor);
    Ok(Some(plan))
}

/// What a whole pass asks in layout V1: whether a new archive has come, and the last has grown.
async fn ask_for_archives(source: &Reader, mirror: &Reader, seen: &TimelineCursor) -> Result<()> {
    let next = seen.next_archive().map(|key| (source, key));
    let last = seen.last_archive().into_iter();
    let asked = last
        .flat_map(|key| [(source, key.clone()), (mirror, key)])
        .chain(next);
    let heads: Vec<_> = asked
        .map(|(side, key)| async move { side.head(&key).await })
        .collect();
    read_all(heads).await.map(drop)
}

/// The digest covers neither the properties nor V1 archives, so their events get a whole pass.
fn suits(context: &Context<'_>, layout: &Layout) -> bool {
    let is_listed = |key: &String| {
        !matches!(
            layout.classify(key),
            Key::Properties | Key::Archive(_) | Key::NotOurs
        )
    };
    context.depth == Depth::Event
        && context.was_in_sync
        && !context.hints.is_empty()
        && context.hints.iter().all(is_listed)
}

/// The newest pending files, if the listing without them is the one that gave `earlier`.
fn added_since(earlier: Digest, listed: &Listed) -> Option<Vec<&InstantFile>> {
    let pending = listed.timeline.iter().filter(|it| !it.is_completed());
    let mut candidates: Vec<&InstantFile> = pending.flat_map(|it| &it.files).collect();
    candidates.sort_by_key(|it| (it.object.modified, &it.name.requested, it.name.state));
    let (mut digest, mut new) = (listed.digest, Vec::new());
    while digest != earlier {
        let file = candidates.pop().filter(|file| !file.lacks_content())?;
        digest.remove(&file.object);
        new.push(file);
    }
    // An upgrade begins with this folder.
    (!listed.has_v2_folder).then_some(new)
}

/// True if the properties are unchanged and there is no new archive; their events may have been lost.
async fn source_has_nothing_else(context: &Context<'_>, seen: &TimelineCursor) -> Result<bool> {
    let (properties, has_no_new_archive) = futures::try_join!(
        context.source.head(PROPERTIES),
        seen.has_no_new_archive(context.source)
    )?;
    Ok(has_no_new_archive && properties.is_some_and(|it| seen.has_properties(&it)))
}

/// It lacks the new files, so no bytes are overwritten, and has the others that events name.
async fn mirror_is_as_recorded(
    context: &Context<'_>,
    listed: &Listed,
    new: &[&InstantFile],
) -> Result<bool> {
    let files = listed.timeline.files();
    let asked: Vec<&InstantFile> = files
        .filter(|file| new.contains(file) || context.hints.contains(&file.object.key))
        .collect();
    if asked.len() > MOST_KEYS {
        return Ok(false);
    }
    let heads: Vec<_> = (asked.iter())
        .map(|file| context.mirror.head(&file.object.key))
        .collect();
    let copies = read_all(heads).await?;
    Ok(asked.iter().zip(copies).all(|(file, copy)| match copy {
        None => new.contains(file),
        Some(copy) => !new.contains(file) && !file.object.may_differ_from(&copy),
    }))
}
