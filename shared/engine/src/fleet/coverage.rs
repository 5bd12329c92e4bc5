//! What a subscription's source holds besides the tables that are mirrored.

use std::collections::{BTreeMap, BTreeSet};

use crate::discovery::{Coverage, Search, Terms};
use crate::engine::Engine;
use crate::mirror::marker::Marker;
use crate::problem::Result;
use crate::state::skipped::{Skipped, SkippedRecord};
use crate::state::subscription::Subscription;
use crate::storage::reader::Reader;

impl Engine {
    /// The tables in a subscription's source, and what it holds that is not mirrored.
    pub async fn coverage(&self, subscription: &Subscription) -> Result<Coverage> {
        let terms = Terms {
            root: &self.source_reader(subscription)?,
            formats: &self.formats,
            filter: &subscription.filter()?,
            known: &BTreeMap::new(),
        };
        let (mut search, mut coverage) = (Search::default(), Coverage::default());
        while !search.is_finished() {
            search.cover_step(&terms, &mut coverage).await;
        }
        coverage.found.tables.sort();
        self.keep_owners(subscription, &mut coverage).await?;
        Ok(coverage)
    }

    /// A folder that is a table of two formats stays with the one that its mirror holds.
    async fn keep_owners(
        &self,
        subscription: &Subscription,
        coverage: &mut Coverage,
    ) -> Result<()> {
        let storage = self.acting_for(subscription).storage;
        let mut rivals = Vec::from_iter(coverage.skipped.iter().cloned());
        rivals.retain(|it| self.formats.named(&it.kind).is_ok());
        for Skipped { path, kind, .. } in rivals {
            let mirror = Reader::new(storage.mirror(&subscription.mirror)?).at(&path);
            // A marker that cannot be read fails the table's own pass.
            let stored = Marker::read(&mirror).await;
            let is_owner = matches!(stored, Ok(Some(it)) if it.marker.format == kind);
            let mut tables = coverage.found.tables.iter_mut();
            let Some(table) = tables.find(|it| is_owner && it.path == path) else {
                continue;
            };
            let found_as = std::mem::replace(&mut table.format, kind.clone());
            let guests = coverage.skipped.extract_if(.., |it| it.path == path);
            for mut guest in Vec::from_iter(guests) {
                if guest.kind == kind {
                    guest.kind.clone_from(&found_as);
                }
                guest.inside = Some(kind.clone());
                coverage.skipped.insert(guest);
            }
        }
        Ok(())
    }

    /// Keeps what a search of the whole source skipped, for `status` and the census. `is_whole`:
    /// every folder could be searched, so that what was not found is no longer there.
    pub async fn record_skipped(
        &self,
        subscription: &Subscription,
        skipped: &BTreeSet<Skipped>,
        is_whole: bool,
    ) -> Result<()> {
        let roots = (&subscription.source, &subscription.mirror);
        let filter = subscription.filter()?;
        let state = self.state.as_ref();
        // A run that names some tables has not looked at the rest; one that excludes has given it up.
        let was_searched = |path: &str| subscription.include.is_empty() || filter.accepts(path);
        let updated =
            SkippedRecord::update(state, roots, skipped, |it, _| is_whole && was_searched(it));
        updated.await.map(drop)
    }
}
