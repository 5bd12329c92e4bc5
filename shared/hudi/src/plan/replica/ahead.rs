//! The reads that an advance is about to make, made while its observation is confirmed.
//!
//! All of them need only to follow the source's listing. They are guessed from the mirror's
//! properties, and a wrong guess costs nothing but its request.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use lakemirror_engine::reader::{PARALLEL_READS, ReadAhead};
use lakemirror_engine::{Context, Depth, Object};

use super::cursor::metadata_timeline;
use super::indexes;
use super::scan_state::Scan;
use crate::diff::MirrorState;
use crate::plan::ahead::Ahead;
use crate::table::auxiliary;
use crate::table::layout::{HistoryFileName, METADATA_TABLE, file_name};
use crate::table::listing::Listed;
use crate::table::metadata_table::Indexes;
use crate::table::properties::Properties;
use crate::table::state::TableRole;
use crate::table::timeline::{Action, Timeline};

pub(in crate::plan) fn read_ahead<'a>(
    context: &'a Context<'_>,
    ahead: &'a Ahead,
    listed: &Listed,
    own: &MirrorState,
) -> BoxFuture<'a, ()> {
    // What was read after an earlier listing is too old for this one.
    ahead.source.forget();
    let Some(properties) = own.properties.clone().filter(|_| advances(context)) else {
        return async {}.boxed();
    };
    let news = read_news(context, ahead, TableRole::Data, listed, own);
    async move {
        futures::join!(
            news,
            read_auxiliary_files(context, ahead, &properties),
            read_metadata_table(context, ahead, &properties)
        );
    }
    .boxed()
}

fn advances(context: &Context<'_>) -> bool {
    !(context.adopting || context.depth.is_resync() || Scan::is_under_way(context.cursor))
}

/// The new instants of one table, and what shows that its archival has missed none.
pub(super) fn read_news<'a>(
    context: &Context<'_>,
    ahead: &Ahead,
    role: TableRole,
    listed: &Listed,
    own: &MirrorState,
) -> BoxFuture<'a, ()> {
    if own.properties.is_none() || !advances(context) {
        return async {}.boxed();
    }
    let [source, mirror] = [&ahead.source, &ahead.mirror].map(|it| it.early.at(role.root()));
    let (of_source, of_mirror) = history_files(listed, &own.listed);
    let of_source = new_completions(&listed.timeline, role, own).chain(of_source);
    let objects =
        (of_source.map(|it| (&source, it))).chain(of_mirror.into_iter().map(|it| (&mirror, it)));
    let mut reads: Vec<BoxFuture<'a, ()>> = Vec::new();
    for (side, object) in objects.filter(|(_, it)| it.size <= ReadAhead::LARGEST) {
        let (side, key) = (side.clone(), object.key.clone());
        reads.push(async move { drop(side.spool(&key).await) }.boxed());
    }
    join_all(reads).map(drop).boxed()
}

/// The first few that the mirror lacks, of those that name files.
fn new_completions<'l>(
    listed: &'l Timeline,
    role: TableRole,
    own: &'l MirrorState,
) -> impl Iterator<Item = &'l Object> {
    let new = listed.iter().filter(|it| {
        let action = &it.id.action;
        (action.is_write() || matches!(action, Action::Clean | Action::Rollback))
            && !own.timeline().has_completed(&it.id)
    });
    let files = new.filter(|it| it.is_completed()).flat_map(move |it| {
        let is_planned = it.id.action == Action::Clean && role == TableRole::Data;
        it.completed()
            .into_iter()
            .chain(it.plan().filter(|_| is_planned))
    });
    files.map(|file| &file.object).take(PARALLEL_READS)
}

/// After an archival: the source's manifest and new files, and the mirror's manifests with the
/// files that a merge has replaced.
fn history_files<'l>(source: &'l Listed, mirror: &'l Listed) -> (Vec<&'l Object>, Vec<&'l Object>) {
    let [newest, mirrored] = [source, mirror].map(|it| it.manifests.last_key_value());
    let Some((_, manifest)) = newest.filter(|it| Some(it.0) > mirrored.map(|it| it.0)) else {
        return Default::default();
    };
    let named =
        |object: &'l Object| Some((HistoryFileName::parse(file_name(&object.key))?, object));
    let new =
        (source.history_files.values()).filter(|it| !mirror.history_files.contains_key(&it.key));
    let new: Vec<_> = new.filter_map(named).collect();
    let is_merged = |old: &HistoryFileName| {
        new.iter()
            .any(|(it, _)| it.level > old.level && it.spans(&old.oldest))
    };
    let live = new
        .iter()
        .filter(|(name, _)| !is_merged(name))
        .map(|(_, object)| *object);
    let merged = mirror.history_files.values().filter_map(named);
    let merged = merged
        .filter(|(name, _)| is_merged(name))
        .map(|(_, object)| object);
    (
        std::iter::once(manifest)
            .chain(live)
            .take(PARALLEL_READS)
            .collect(),
        mirror
            .manifests
            .values()
            .chain(merged)
            .take(PARALLEL_READS)
            .collect(),
    )
}

async fn read_auxiliary_files(context: &Context<'_>, ahead: &Ahead, properties: &Properties) {
    let (source, mirror) = (&ahead.source.early, &ahead.mirror.early);
    match (context.depth, auxiliary::index_definitions(properties)) {
        (Depth::Event, None) => {}
        (Depth::Event, Some(path)) => drop(futures::join!(source.head(path), mirror.head(path))),
        (_, None) => drop(auxiliary::list(source, properties).await),
        (_, Some(path)) => drop(futures::join!(
            auxiliary::list(source, properties),
            auxiliary::list(mirror, properties),
            source.digest(path),
            mirror.digest(path)
        )),
    }
}

async fn read_metadata_table(context: &Context<'_>, ahead: &Ahead, properties: &Properties) {
    let is_full = context.depth >= Depth::Full;
    if Indexes::of(properties).is_empty() {
        if is_full {
            drop(indexes::leftovers(&ahead.mirror.early).await);
        }
        return;
    }
    // Without a checkpoint to confirm it against, its listing must follow its properties.
    let Some(layout) = metadata_timeline(context.cursor).and_then(|it| it.layout) else {
        return;
    };
    let [source, mirror] = [&ahead.source, &ahead.mirror].map(|it| it.early.at(METADATA_TABLE));
    let folders = async {
        if is_full {
            drop(indexes::folders(&mirror).await);
        }
    };
    drop(futures::join!(
        Listed::read(&source, &layout),
        MirrorState::read(&mirror, &layout, context.depth),
        folders
    ));
}
