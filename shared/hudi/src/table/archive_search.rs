//! Looking for instants in a table's archive without reading all of it.

use std::collections::BTreeSet;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Problem, Reader, Result};

use super::archive::Contents;
use super::instant::Unreadable;
use super::layout::{HistoryFileName, archive_number, file_name};
use super::state::TableState;

/// V1 archives say nothing in their names, so they are read newest first, this many at a time.
const ARCHIVES_AT_ONCE: usize = 8;

/// Those of `times` at which the table's archive holds a completed instant.
pub(crate) async fn archived_among<'t>(
    table: &TableState,
    times: &BTreeSet<&'t str>,
) -> Result<BTreeSet<&'t str>> {
    let mut search = ArchiveSearch::new(&table.reader);
    if !times.is_empty() {
        let keys = search.keys_of(table).await?;
        search.find(&keys, times).await?;
    }
    if search.was_outrun(table).await? {
        let cause = "its history was merged while it was read";
        return Err(Problem::unavailable(table.reader.location(), cause));
    }
    let is_archived = |time: &&str| search.contents.archived.contains_key(*time);
    Ok(times.iter().copied().filter(is_archived).collect())
}

/// Reads one table's history files as far as needed, each at most once.
pub(crate) struct ArchiveSearch {
    reader: Reader,
    pub tried: BTreeSet<String>,
    pub contents: Contents,
    pub damaged: Vec<(String, Unreadable)>,
    /// A file, or the manifest, was not there to be read.
    has_missed: bool,
}

impl ArchiveSearch {
    pub fn new(reader: &Reader) -> Self {
        Self {
            reader: reader.clone(),
            tried: BTreeSet::new(),
            contents: Contents::default(),
            damaged: Vec::new(),
            has_missed: false,
        }
    }

    /// The table's history files, newest first. A manifest that cannot be read gives none.
    pub async fn keys_of(&mut self, table: &TableState) -> Result<Vec<String>> {
        let keys = table.archive_keys().await?;
        self.has_missed |= keys.is_none();
        Ok(keys.into_iter().flatten().rev().collect())
    }

    /// Whether Hudi may have merged and cleaned its history since `table` was listed. An instant that
    /// the search did not meet may then be archived all the same.
    pub async fn was_outrun(&self, table: &TableState) -> Result<bool> {
        Ok(self.has_missed && table.has_moved().await?)
    }

    /// Returns the newest time that these files hold.
    pub async fn read(&mut self, keys: &[String]) -> Result<Option<String>> {
        let keys: Vec<&String> = keys
            .iter()
            .filter(|key| self.tried.insert((*key).clone()))
            .collect();
        let reads: Vec<_> = keys
            .iter()
            .map(|key| Contents::read(&self.reader, key))
            .collect();
        let mut newest = None;
        for (key, contents) in keys.into_iter().zip(read_all(reads).await?) {
            match contents {
                Ok(contents) => {
                    newest = newest.max(contents.archived.keys().next_back().cloned());
                    self.contents.extend(contents);
                }
                Err(Unreadable::Gone) => self.has_missed = true,
                Err(damage) => self.damaged.push((key.clone(), damage)),
            }
        }
        Ok(newest)
    }

    /// Reads as much of `keys`, which come newest first, as it takes to meet all `times`.
    pub async fn find(&mut self, keys: &[String], times: &BTreeSet<&str>) -> Result<()> {
        self.where_expected(keys, times).await?;
        match are_v1(keys) {
            true => Ok(()),
            false => self.in_any(keys, times).await,
        }
    }

    /// As [`Self::find`], for times that history may well lack: it reads only the files that an
    /// archival would have put them in.
    pub async fn where_expected(&mut self, keys: &[String], times: &BTreeSet<&str>) -> Result<()> {
        match are_v1(keys) {
            true => self.in_archives(keys, times).await,
            false => self.in_spanning(keys, times).await,
        }
    }

    /// Reads V1 archives, given newest first, until all `times` are met or left far behind.
    pub async fn in_archives(&mut self, keys: &[String], times: &BTreeSet<&str>) -> Result<()> {
        let untried: Vec<String> = keys
            .iter()
            .filter(|key| !self.tried.contains(*key))
            .cloned()
            .collect();
        let (first, rest) = untried.split_at(untried.len().min(1));
        for (index, batch) in [first]
            .into_iter()
            .chain(rest.chunks(ARCHIVES_AT_ONCE))
            .enumerate()
        {
            let Some(oldest) = self.oldest_unmet(times) else {
                break;
            };
            let newest = self.read(batch).await?;
            if index > 0 && newest.is_none_or(|newest| newest.as_str() < oldest) {
                break;
            }
        }
        Ok(())
    }

    /// Reads the parquets whose names span any of `times`.
    pub async fn in_spanning(&mut self, keys: &[String], times: &BTreeSet<&str>) -> Result<()> {
        let spans = |name: HistoryFileName| {
            times
                .iter()
                .any(|time| name.spans(time) && !self.contents.mentions(time))
        };
        let spanning = keys
            .iter()
            .filter(|key| HistoryFileName::parse(file_name(key)).is_some_and(spans));
        self.read(&spanning.cloned().collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// Reads further parquets, newest first, until all `times` are met. Names do not always bound
    /// their content, and a rollback is archived later than its target would have been.
    pub async fn in_any(&mut self, keys: &[String], times: &BTreeSet<&str>) -> Result<()> {
        let mut keys = keys.to_vec();
        keys.sort();
        while self.oldest_unmet(times).is_some()
            && let Some(key) = keys.pop()
        {
            self.read(&[key]).await?;
        }
        Ok(())
    }

    fn oldest_unmet<'t>(&self, times: &BTreeSet<&'t str>) -> Option<&'t str> {
        times
            .iter()
            .copied()
            .find(|time| !self.contents.mentions(time))
    }
}

fn are_v1(keys: &[String]) -> bool {
    (keys.iter()).any(|key| archive_number(file_name(key)).is_some())
}
