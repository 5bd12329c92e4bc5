//! The reads that an advance is about to make, made while its observation is confirmed.
//!
//! All of them need only to follow the source's listing. They are guessed from the mirror's
//! properties, and a wrong guess costs nothing but its request.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use lakemirror_engine::reader::{PARALLEL_READS, ReadAhead};
use lakemirror_engine::{Context, Depth, Reader};

use super::cursor::metadata_timeline;
use super::indexes;
use super::scan_state::Scan;
use crate::diff::MirrorState;
use crate::plan::ahead::Ahead;
use crate::table::auxiliary;
use crate::table::layout::METADATA_TABLE;
use crate::table::listing::Listed;
use crate::table::metadata_table::Indexes;
use crate::table::properties::Properties;
use crate::table::timeline::{Action, Timeline};

pub(in crate::plan) fn read_ahead<'a>(
    context: &'a Context<'_>,
    ahead: &'a Ahead,
    listed: &Timeline,
    own: &MirrorState,
) -> BoxFuture<'a, ()> {
    // What was read after an earlier listing is too old for this one.
    ahead.source.forget();
    let Some(properties) = own.properties.clone().filter(|_| advances(context)) else {
        return async {}.boxed();
    };
    let completions = read_completions(context, &ahead.source.early, listed, own);
    async move {
        futures::join!(
            completions,
            read_auxiliary_files(context, ahead, &properties),
            read_metadata_table(context, ahead, &properties)
        );
    }
    .boxed()
}

fn advances(context: &Context<'_>) -> bool {
    !(context.adopting || context.depth.is_resync() || Scan::is_under_way(context.cursor))
}

/// The first few that the mirror lacks, of those that name files.
pub(super) fn read_completions<'a>(
    context: &Context<'_>,
    source: &'a Reader,
    listed: &Timeline,
    own: &MirrorState,
) -> BoxFuture<'a, ()> {
    if !(own.is_table() && advances(context)) {
        return async {}.boxed();
    }
    let new = listed.iter().filter(|it| {
        let action = &it.id.action;
        (action.is_write() || matches!(action, Action::Clean | Action::Rollback))
            && !own.timeline().has_completed(&it.id)
    });
    let reads = new
        .filter_map(|instant| instant.completed())
        .filter(|file| file.object.size <= ReadAhead::LARGEST)
        .take(PARALLEL_READS)
        .map(|file| file.object.key.clone())
        .map(|key| async move { drop(source.spool(&key).await) });
    join_all(reads).map(drop).boxed()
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
