//! Which tables a run covers: those in the source, and those that only the mirror still has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::discovery::{Coverage, Found, Search, Terms};
use crate::engine::{Engine, Request};
use crate::format::Depth;
use crate::mirror::marker::Marker;
use crate::problem::{Problem, Result};
use crate::state::TableRecord;
use crate::state::checkpoint::TableState;
use crate::state::skipped::Skipped;
use crate::state::subscription::{Filter, Subscription, Table};
use crate::storage::location::Location;
use crate::storage::reader::Reader;

/// Reads in flight when many tables are looked at.
pub const PARALLEL_TABLES: usize = 32;

/// One table, with the rules for mirroring it.
#[derive(Clone, Debug)]
pub struct Target {
    pub subscription: Arc<Subscription>,
    pub table: Table,
}

impl Target {
    pub fn request(&self, depth: Depth) -> Request<'_> {
        Request::new(&self.subscription, &self.table, depth)
    }

    pub fn source(&self) -> Location {
        self.subscription.source.join(&self.table.path)
    }

    pub fn mirror(&self) -> Location {
        self.subscription.mirror.join(&self.table.path)
    }

    pub fn name(&self) -> String {
        table_name(&self.subscription.source, &self.table)
    }
}

/// Its path under `root`, or the root's own last name.
pub fn table_name(root: &Location, table: &Table) -> String {
    match table.path.as_str() {
        "" => root.to_string().rsplit('/').take(1).collect(),
        path => path.to_owned(),
    }
}

/// All tables of a subscription, on either side.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Sorted by path. A table that the source lost is among them, so that its pass holds it.
    pub tables: Vec<Table>,
    pub problems: Vec<Problem>,
    /// Folders of the mirror that could not be searched for tables that the source lost.
    pub unsearched: Vec<Problem>,
    /// Mirrors that the state knows, of tables that neither side has.
    pub gone: Vec<Location>,
    /// What the source holds besides.
    pub skipped: BTreeSet<Skipped>,
}

impl Engine {
    /// The tables at or under `root`. Those in `known`, formats by path, are not listed again.
    pub async fn search(
        &self,
        root: &Reader,
        filter: &Filter,
        known: &BTreeMap<String, String>,
    ) -> Found {
        let formats = &self.formats;
        Search::run(&Terms {
            root,
            formats,
            filter,
            known,
        })
        .await
    }

    /// The format that the source of a table has now.
    pub async fn detect(
        &self,
        subscription: &Subscription,
        path: &str,
    ) -> Result<Option<&'static str>> {
        let source = self.source_reader(subscription)?.at(path);
        self.formats.detect_in(&source).await
    }

    /// The tables in a subscription's source.
    pub async fn tables_in_source(
        &self,
        subscription: &Subscription,
        known: &BTreeMap<String, String>,
    ) -> Result<Found> {
        let root = self.source_reader(subscription)?;
        let mut found = self.search(&root, &subscription.filter()?, known).await;
        self.refuse_links(subscription, &mut found, known);
        Ok(found)
    }

    fn refuse_links(
        &self,
        subscription: &Subscription,
        found: &mut Found,
        known: &BTreeMap<String, String>,
    ) {
        found.tables.retain(|table| {
            let checked = match known.contains_key(&table.path) {
                true => Ok(()),
                false => self.check_links(subscription, table),
            };
            checked.map_err(|it| found.problems.push(it)).is_ok()
        });
    }

    /// The tables at or under a mirror's root, found without source or state.
    pub async fn tables_in_mirror(&self, root: &Location, filter: &Filter) -> Result<Found> {
        let reader = Reader::new(self.storage.mirror(root)?);
        let mut found = self.search(&reader, filter, &BTreeMap::new()).await;
        // In the middle of a rebuild a replica may be no table, but it has its marker.
        if found.tables.is_empty()
            && filter.accepts("")
            && let Some(stored) = Marker::read(&reader).await?
        {
            let (path, format) = (String::new(), stored.marker.format);
            found.tables.push(Table { path, format });
        }
        Ok(found)
    }

    /// Roots that do not overlap may still meet through a link below the source.
    fn check_links(&self, subscription: &Subscription, table: &Table) -> Result<()> {
        let source = subscription.source.join(&table.path);
        let real = self.storage.without_links(&source)?;
        match real.overlaps(&subscription.mirror) {
            false => Ok(()),
            true => Err(Problem::refused(
                source,
                format!("it is a link to {real}, which overlaps the mirror"),
                "Remove the link, leave it out with --exclude, or choose another mirror",
            )),
        }
    }

    /// The tables that the last run left in sync. Their passes need not wait for a survey.
    pub fn last_in_sync(
        &self,
        subscription: &Subscription,
        records: &[TableRecord],
    ) -> Result<Vec<Table>> {
        let filter = subscription.filter()?;
        let table = |record: &TableRecord| {
            let table = Table {
                path: subscription.path_of(record)?.to_owned(),
                format: record.checkpoint.format.clone()?,
            };
            let is_ready = record.state() == TableState::InSync
                && filter.accepts(&table.path)
                && self.check_links(subscription, &table).is_ok();
            is_ready.then_some(table)
        };
        Ok(records.iter().filter_map(table).collect())
    }

    /// `records` are all that the state holds.
    pub async fn survey(
        &self,
        subscription: &Subscription,
        records: &[TableRecord],
    ) -> Result<Survey> {
        let Coverage { mut found, skipped } = self.coverage(subscription).await?;
        self.refuse_links(subscription, &mut found, &BTreeMap::new());
        let present = (found.tables.iter()).map(|it| (it.path.clone(), it.format.clone()));
        let present: BTreeMap<String, String> = present.collect();
        let mut survey = Survey {
            tables: found.tables,
            problems: found.problems,
            skipped,
            ..Survey::default()
        };
        let storage = self.acting_for(subscription).storage;
        let root = Reader::new(storage.mirror(&subscription.mirror)?);
        let (filter, id) = (subscription.filter()?, Some(subscription.id()));

        let (mut recorded, mut seen_before) = (BTreeSet::new(), false);
        for record in records {
            if let Some(path) = subscription.path_of(record).filter(|it| filter.accepts(it)) {
                seen_before |= record.checkpoint.subscription == id;
                recorded.insert(path.to_owned());
            }
        }
        let mut missing = recorded.clone();
        // The mirror may share its root with much else, so it is searched only if the state cannot tell.
        if !seen_before {
            let in_mirror = self.search(&root, &filter, &present).await;
            missing.extend(in_mirror.tables.into_iter().map(|it| it.path));
            survey.unsearched = in_mirror.problems;
        }
        missing.retain(|path| !present.contains_key(path));

        for (path, marker) in read_markers(&root, missing).await {
            match marker {
                Ok(Some(Marker { source, format, .. }))
                    if source == subscription.source.join(&path) =>
                {
                    // Its files are what is left of a table, and its pass says so.
                    (survey.skipped).retain(|it| !it.is_files_of(&path));
                    survey.tables.push(Table { path, format });
                }
                Ok(None) if recorded.contains(&path) => {
                    survey.gone.push(subscription.mirror.join(&path));
                }
                Ok(_) => {}
                Err(problem) => survey.problems.push(problem),
            }
        }
        // Where a search failed, a table that was not found may still be there.
        survey.gone.retain(|_| survey.problems.is_empty());
        survey.tables.sort();
        Ok(survey)
    }
}

/// Each path under `root` with its marker.
pub(super) async fn read_markers(
    root: &Reader,
    paths: impl IntoIterator<Item = String>,
) -> Vec<(String, Result<Option<Marker>>)> {
    let reads = stream::iter(paths).map(|path| async move {
        let stored = Marker::read(&root.at(&path)).await;
        (path, stored.map(|stored| stored.map(|it| it.marker)))
    });
    reads.buffered(PARALLEL_TABLES).collect().await
}
