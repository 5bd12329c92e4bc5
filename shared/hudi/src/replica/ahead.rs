//! The reads that an advance is about to make, made while its observation is confirmed.
//!
//! All of them need only to follow the source's listing. They are guessed from the mirror's
//! properties, and a wrong guess costs nothing but its request.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use lakemirror_engine::reader::{PARALLEL_READS, ReadAhead};
use lakemirror_engine::{Context, Depth, Reader};

use super::indexes::{self, Indexes};
use super::scan::Scan;
use super::{metadata_table, side_files};
use crate::layout::METADATA_TABLE;
use crate::listing::Listed;
use crate::properties::Properties;
use crate::sync::{Ahead, Mirror};
use crate::timeline::{Action, Timeline};

pub(crate) fn read_ahead<'a>(
    context: &'a Context<'_>,
    ahead: &'a Ahead,
    listed: &Timeline,
    own: &Mirror,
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
            read_side_files(context, ahead, &properties),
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
    own: &Mirror,
) -> BoxFuture<'a, ()> {
    if !(own.is_live() && advances(context)) {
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

async fn read_side_files(context: &Context<'_>, ahead: &Ahead, properties: &Properties) {
    let (source, mirror) = (&ahead.source.early, &ahead.mirror.early);
    match (context.depth, side_files::index_definitions(properties)) {
        (Depth::Event, None) => {}
        (Depth::Event, Some(path)) => drop(futures::join!(source.head(path), mirror.head(path))),
        (_, None) => drop(side_files::list(source, properties).await),
        (_, Some(path)) => drop(futures::join!(
            side_files::list(source, properties),
            side_files::list(mirror, properties),
            source.digest(path),
            mirror.digest(path)
        )),
    }
}

async fn read_metadata_table(context: &Context<'_>, ahead: &Ahead, properties: &Properties) {
    let is_full = context.depth >= Depth::Full;
    if Indexes::of(properties).is_empty() {
        if is_full {
            drop(metadata_table::leftovers(&ahead.mirror.early).await);
        }
        return;
    }
    // Without a checkpoint to confirm it against, its listing must follow its properties.
    let Some(layout) = metadata_table::seen(context.cursor).and_then(|seen| seen.layout) else {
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
        Mirror::read(&mirror, &layout, context.depth),
        folders
    ));
}
