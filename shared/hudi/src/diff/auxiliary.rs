//! The two sides' schemas, index definitions and bucket configurations.

use std::collections::BTreeMap;

use lakemirror_engine::{Depth, Object, Reader, Result};

use super::content::differs;
use crate::table::archive_search::archived_among;
use crate::table::auxiliary::{self, instant_of};
use crate::table::data_file::split_folder;
use crate::table::state::TableState;

#[derive(Default)]
pub(crate) struct AuxiliaryDiff {
    /// Source files to copy, each with the mirror's earlier bytes if it has any.
    pub copies: Vec<(Object, Option<Object>)>,
    /// Mirror files whose instant the source took back.
    pub undone: Vec<Object>,
    /// Mirror files that the source removed for newer ones, or no longer uses.
    pub superseded: Vec<Object>,
    /// Other mirror files that the source lacks.
    pub lost: Vec<Object>,
}

impl AuxiliaryDiff {
    /// As [`AuxiliaryDiff::find`], with no listing of the mirror if the source has none.
    pub async fn find_if_any(source: &TableState, mirror: &Reader, depth: Depth) -> Result<Self> {
        let originals = auxiliary::list(&source.reader, source.properties()).await?;
        match originals.is_empty() {
            true => Ok(Self::default()),
            false => Self::of(originals, source, mirror, depth).await,
        }
    }

    pub async fn find(source: &TableState, mirror: &Reader, depth: Depth) -> Result<Self> {
        let originals = auxiliary::list(&source.reader, source.properties()).await?;
        Self::of(originals, source, mirror, depth).await
    }

    async fn of(
        originals: Vec<Object>,
        source: &TableState,
        mirror: &Reader,
        depth: Depth,
    ) -> Result<Self> {
        let copies = auxiliary::list(mirror, source.properties()).await?;
        let mut copies: BTreeMap<String, Object> =
            copies.into_iter().map(|it| (it.key.clone(), it)).collect();
        let mut newest: BTreeMap<&str, &str> = BTreeMap::new();
        let mut diff = Self::default();
        for original in &originals {
            let (key, copy) = (&original.key, copies.remove(&original.key));
            if auxiliary::awaits_its_instant(key, source.timeline()) {
                continue;
            }
            // Keys come in order, so the last of a folder is its newest.
            newest.extend(instant_of(key).map(|time| (split_folder(key).0, time)));
            // A switch that was finished late makes an old copy look new.
            let depth = match auxiliary::is_rewritten(key) {
                true => Depth::DeepResync,
                false => depth,
            };
            match copy {
                Some(copy)
                    if !differs((&source.reader, original), (mirror, &copy), depth).await? => {}
                copy => diff.copies.push((original.clone(), copy)),
            }
        }
        for copy in copies.into_values() {
            let (time, newer) = (instant_of(&copy.key), newest.get(split_folder(&copy.key).0));
            let list = match time {
                Some(time) if newer.is_some_and(|newer| time < *newer) => &mut diff.superseded,
                Some(time) if !has_completed(source, time).await? => &mut diff.undone,
                None if auxiliary::is_dropped_definition(&copy.key, source.properties()) => {
                    &mut diff.superseded
                }
                _ => &mut diff.lost,
            };
            list.push(copy);
        }
        Ok(diff)
    }
}

/// A time that archival has passed looks committed, whether or not it ever was.
async fn has_completed(source: &TableState, time: &str) -> Result<bool> {
    let timeline = source.timeline();
    Ok(timeline.is_committed(time)
        && (timeline.at(time).next().is_some()
            || !archived_among(source, &[time].into()).await?.is_empty()))
}

/// The file of `side` at the source's path for index definitions. Hudi rewrites it without an
/// instant or a change of the properties.
pub(crate) async fn index_definitions(
    source: &TableState,
    side: &Reader,
) -> Result<Option<Object>> {
    match auxiliary::index_definitions(source.properties()) {
        Some(path) => side.head(path).await,
        None => Ok(None),
    }
}
