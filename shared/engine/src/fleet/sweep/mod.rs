//! Finding the work that no event announced: new tables, lost events and passes that broke off.
//!
//! A sweep checks the tables that the state knows, then searches the source for others. It only
//! enqueues, so that whoever takes a lease has a message that returns if it dies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::discovery::{Coverage, Search, Terms};
use crate::engine::{Budget, Engine};
use crate::fleet::due::Due;
use crate::format::Depth;
use crate::problem::{Problem, Result};
use crate::state::checkpoint::TableState;
use crate::state::skipped::{Skipped, SkippedRecord};
use crate::state::subscription::{Filter, Subscription, Table};
use crate::state::{StateStore, TableRecord, load_all};
use crate::storage::reader::Reader;
use crate::work::{Position, Queue, Remaining, Work};

const COLLECTION: &str = "sweep";
const TABLES_PER_STEP: usize = 32;
/// A larger search is split over several messages.
const SEARCH_BYTES: usize = 60_000;

/// The last sweep that checked all of a subscription's known tables. One that it left in sync
/// was idle at `started`, however long ago a pass last ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swept {
    pub subscription: String,
    pub started: Time,
    /// Why a folder could not be searched for new tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

impl Swept {
    /// By [`Subscription::id`].
    pub async fn load_all(state: &dyn StateStore) -> Result<BTreeMap<String, Self>> {
        let all: Vec<Self> = load_all(state, COLLECTION).await?;
        let by_id = all.into_iter().map(|it| (it.subscription.clone(), it));
        Ok(by_id.collect())
    }

    pub async fn forget(state: &dyn StateStore, subscription: &str) -> Result<()> {
        state.delete_document(COLLECTION, subscription).await
    }
}

/// What one call of [`Engine::sweep`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SweepReport {
    /// Known tables.
    pub checked: usize,
    /// Passes enqueued, for known and new tables.
    pub woken: usize,
    pub problems: Vec<Problem>,
    /// No message goes on with this sweep.
    pub finished: bool,
}

impl Engine {
    /// Sweeps until it is done or the budget is spent, and enqueues the rest. It always takes one
    /// step, so that a chain of messages ends.
    pub async fn sweep(
        &self,
        subscription: &Subscription,
        position: Position,
        queue: &dyn Queue,
        budget: &Budget,
    ) -> Result<SweepReport> {
        subscription.validate()?;
        let records = self.state.tables().await?;
        let known = records
            .iter()
            .filter_map(|record| Some((subscription.path_of(record)?, record)));
        let sweep = Sweep {
            engine: self,
            subscription,
            queue,
            budget,
            root: self.source_reader(subscription)?,
            filter: subscription.filter()?,
            known: known.collect(),
            excuses_events: position.excuses_events,
            report: SweepReport::default(),
        };
        Box::pin(sweep.run(position)).await
    }
}

struct Sweep<'a> {
    engine: &'a Engine,
    subscription: &'a Subscription,
    queue: &'a dyn Queue,
    budget: &'a Budget,
    root: Reader,
    filter: Filter,
    /// By path.
    known: BTreeMap<&'a str, &'a TableRecord>,
    excuses_events: bool,
    report: SweepReport,
}

impl Sweep<'_> {
    async fn run(mut self, Position { started, next, .. }: Position) -> Result<SweepReport> {
        let (search, checked_all) = match next {
            Remaining::Search(search) => (search, false),
            Remaining::Known(from) => match self.check_known(&from).await? {
                Some(from) => return self.hand_on(started, vec![Remaining::Known(from)]).await,
                None => (self.new_search(started).await?, true),
            },
        };
        let rest = self.search(search).await?;
        if checked_all || !self.report.problems.is_empty() {
            let swept = Swept {
                subscription: self.subscription.id(),
                started,
                problem: self.report.problems.first().cloned(),
            };
            let json = serde_json::json!(swept).to_string();
            let state = &self.engine.state;
            (state.put_document(COLLECTION, &swept.subscription, &json)).await?;
        }
        let rest = rest.split(SEARCH_BYTES).into_iter().map(Remaining::Search);
        self.hand_on(started, rest.collect()).await
    }

    async fn hand_on(mut self, started: Time, rest: Vec<Remaining>) -> Result<SweepReport> {
        self.report.finished = rest.is_empty();
        let continuation = |next| Work::Sweep {
            subscription: Some(self.subscription.id()),
            position: Some(Position {
                started,
                next,
                excuses_events: self.excuses_events,
            }),
        };
        self.send(rest.into_iter().map(continuation).collect())
            .await?;
        Ok(self.report)
    }

    async fn send(&self, work: Vec<Work>) -> Result<()> {
        match work.is_empty() {
            true => Ok(()),
            false => self.queue.send(work, Duration::ZERO).await,
        }
    }

    fn is_spent(&self) -> bool {
        self.budget.is_spent(self.engine.clock.now())
    }

    /// Returns the first path that there was no time for.
    async fn check_known(&mut self, from: &str) -> Result<Option<String>> {
        let mut due = Vec::new();
        for (&path, &record) in &self.known {
            if path >= from && self.filter.accepts(path) {
                due.push((path, record));
            }
        }
        for step in due.chunks(TABLES_PER_STEP) {
            if self.report.checked > 0 && self.is_spent() {
                return Ok(step.first().map(|(path, _)| (*path).to_owned()));
            }
            let mut checks = Vec::new();
            for (path, record) in step {
                checks.push(self.check(path, record));
            }
            let checks = futures::future::join_all(checks).await;
            let passes: Vec<Work> = checks.into_iter().flatten().collect();
            self.report.checked += step.len();
            self.report.woken += passes.len();
            self.send(passes).await?;
        }
        Ok(None)
    }

    /// The pass that a known table needs, if any.
    async fn check(&self, path: &str, record: &TableRecord) -> Option<Work> {
        let mut table = Table {
            path: path.to_owned(),
            format: record.checkpoint.format.clone()?,
        };
        let due = self.engine.due(self.subscription, &table, record).await?;
        // What is held as lost may have made way for a table of another format.
        if record.state() == TableState::Held
            && let Ok(Some(format)) = self.engine.detect(self.subscription, path).await
        {
            format.clone_into(&mut table.format);
        }
        Some(Work::Table {
            subscription: self.subscription.id(),
            table,
            depth: match due {
                Due::PutOff => Depth::Event,
                _ => Depth::Full,
            },
            unannounced: due == Due::Changed && !self.excuses_events,
            hops: 0,
        })
    }

    /// Each day's first sweep also lists the known tables, for other formats' metadata in them.
    async fn new_search(&self, started: Time) -> Result<Search> {
        let all = Swept::load_all(self.engine.state.as_ref()).await?;
        let last = all.get(&self.subscription.id());
        Ok(match last.map(|last| last.started.date_naive()) {
            Some(day) if day == started.date_naive() => Search::default(),
            _ => Search::listing_known(),
        })
    }

    /// Returns what there was no time for.
    async fn search(&mut self, mut search: Search) -> Result<Search> {
        let mut known = BTreeMap::new();
        for (&path, record) in &self.known {
            if let Some(format) = &record.checkpoint.format {
                known.insert(path.to_owned(), format.clone());
            }
        }
        let terms = Terms {
            root: &self.root,
            formats: &self.engine.formats,
            filter: &self.filter,
            known: &known,
        };
        let (start, mut coverage) = (search.clone(), Coverage::default());
        loop {
            search.cover_step(&terms, &mut coverage).await;
            let found = std::mem::take(&mut coverage.found);
            let mut passes = Vec::new();
            for table in found.tables {
                if !known.contains_key(&table.path) {
                    passes.push(Work::table(self.subscription, table, Depth::Full));
                }
            }
            self.report.woken += passes.len();
            self.report.problems.extend(found.problems);
            self.send(passes).await?;
            if search.is_finished() || self.is_spent() {
                break;
            }
        }
        let would_have_found = |path: &str, skipped: &Skipped| {
            let is_unlisted = known.contains_key(path) && !start.lists_known();
            self.report.problems.is_empty()
                && !(is_unlisted && skipped.inside.is_some())
                && start.has_covered(&search, path)
        };
        let (state, roots) = (
            self.engine.state.as_ref(),
            (&self.subscription.source, &self.subscription.mirror),
        );
        let new = SkippedRecord::update(state, roots, &coverage.skipped, would_have_found).await?;
        for Skipped { path, kind, inside } in new {
            tracing::warn!(source = %roots.0.join(&path), kind, inside, "skipped");
        }
        Ok(search)
    }
}

#[cfg(test)]
mod tests;
