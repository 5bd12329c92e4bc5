//! Running each kind of task, with a queue or without.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lakemirror_engine::census::Census;
use lakemirror_engine::fleet::{CACHE_LIFETIME, Queues, Task};
use lakemirror_engine::state::{SkippedRecord, TableRecord};
use lakemirror_engine::sweep::{Position, Swept};
use lakemirror_engine::work::Share;
use lakemirror_engine::{Problem, Queue, Result, Subscription, Work};

use crate::invocation::Invocation;
use crate::metrics::Metric;

/// Bounds memory, as each holds two listings.
pub const PARALLEL_JOBS: usize = 16;

impl Invocation<'_> {
    /// Runs a task so that no failure, hang or panic of it reaches another, and logs its failure.
    pub async fn run(&self, task: Task<'_>) -> Result<()> {
        let source = task.source().map(String::from);
        let broke = |cause| Problem::unavailable(source.as_deref().unwrap_or("sweep"), cause);
        let work = AssertUnwindSafe(Box::pin(self.perform(task))).catch_unwind();
        let result = match tokio::time::timeout(self.deadline.patience(self.now()), work).await {
            Ok(Ok(result)) => result,
            Ok(Err(_panic)) => Err(broke(
                "lakemirror met a bug of its own, which it has logged",
            )),
            Err(_) => Err(broke("a request was still unanswered at the deadline")),
        };
        if let Err(problem) = &result {
            tracing::error!(source, kind = ?problem.kind, %problem, "failed");
        }
        result
    }

    async fn perform(&self, task: Task<'_>) -> Result<()> {
        match task {
            Task::Pass(call) => self.pass(&call).await,
            Task::Share(subscription, share) => self.share(subscription, &share).await,
            Task::Sweep(subscription, Some(position)) => self.sweep(subscription, position).await,
            Task::Sweep(subscription, None) => self.first_sweep(subscription).await,
            Task::SweepAll => self.sweep_all().await,
            Task::Census => self.start_catalog_rounds().await.and(self.census().await),
            Task::Catalog(subscription, after) => self.catalog(subscription, after).await,
        }
    }

    async fn share(&self, subscription: &Subscription, share: &Share) -> Result<()> {
        let (engine, budget) = (&self.function.engine, self.deadline.budget());
        let totals = engine.copy_share(subscription, share, &budget).await?;
        self.metrics.copied(subscription, totals);
        let source = subscription.source.join(&share.table.path);
        tracing::info!(%source, copied = totals.copied, bytes = totals.bytes, "share");
        Ok(())
    }

    /// Gives each subscription a message, so that a large or broken one holds up no other.
    async fn sweep_all(&self) -> Result<()> {
        let sweeps = self.subscriptions.iter().map(|it| self.new_sweep(it));
        match &self.function.queues {
            Some(queues) => (queues.backfill.send(sweeps.collect(), Duration::ZERO)).await?,
            None => {
                let swept = self.run_here(sweeps.collect()).await;
                return self.census().await.and(swept);
            }
        }
        self.census().await
    }

    async fn start_catalog_rounds(&self) -> Result<()> {
        match &self.function.queues {
            Some(queues) => (queues.backfill.send(self.catalog_rounds(), Duration::ZERO)).await,
            None => self.run_here(self.catalog_rounds()).await,
        }
    }

    async fn first_sweep(&self, subscription: &Subscription) -> Result<()> {
        self.welcome(subscription).await?;
        // Warm functions that know only the other subscription still take this source's events for
        // that one's, or drop them as its mirror's.
        let others = self.subscriptions.iter().filter(|it| *it != subscription);
        let shared = (others.flat_map(|it| [&it.source, &it.mirror]))
            .any(|root| root.overlaps(&subscription.source));
        if let Some(queues) = self.function.queues.as_ref().filter(|_| shared) {
            let again = Work::Sweep {
                subscription: Some(subscription.id()),
                position: Some(Position::start(self.now()).excusing_events()),
            };
            queues.backfill.send(vec![again], CACHE_LIFETIME).await?;
        }
        self.sweep(subscription, Position::start(self.now())).await
    }

    fn new_sweep(&self, subscription: &Subscription) -> Work {
        Work::Sweep {
            subscription: Some(subscription.id()),
            position: Some(Position::start(self.now())),
        }
    }

    async fn sweep(&self, subscription: &Subscription, position: Position) -> Result<()> {
        let collected = Collected::default();
        let queue = match &self.function.queues {
            Some(queues) => queues.backfill.as_ref(),
            None => &collected,
        };
        let (engine, budget) = (&self.function.engine, self.deadline.budget());
        let report = engine.sweep(subscription, position, queue, &budget).await?;
        let (source, problems) = (&subscription.source, report.problems.len() as f64);
        (self.metrics).add(subscription, Metric::SweepProblems, problems);
        for problem in &report.problems {
            tracing::error!(%source, kind = ?problem.kind, %problem, "not searched");
        }
        let (checked, woken, finished) = (report.checked, report.woken, report.finished);
        tracing::info!(%source, checked, woken, finished, "swept");
        if self.function.queues.is_none() && !finished {
            return Err(Queues::lacking(source));
        }
        self.run_here(collected.into_work()).await
    }

    /// Stands in for a queue. The message that is being handled fails if any of the work does.
    async fn run_here(&self, work: Vec<Work>) -> Result<()> {
        let tasks = (work.into_iter()).filter_map(|work| Task::of(work, self.subscriptions));
        let runs = futures::stream::iter(tasks).map(|task| self.run(task));
        let results: Vec<_> = runs.buffer_unordered(PARALLEL_JOBS).collect().await;
        results.into_iter().collect()
    }

    /// Covers every subscription at once, so that no healthy one can clear another's alarm.
    async fn census(&self) -> Result<()> {
        let state = self.function.engine.state.as_ref();
        let (records, mut swept) = futures::try_join!(state.tables(), Swept::load_all(state))?;
        let skipped = SkippedRecord::load_all(state).await?;
        for subscription in self.subscriptions.iter() {
            let add = |metric, value| self.metrics.add(subscription, metric, value);
            let census = Census::take(subscription, &records, self.now());
            add(Metric::Tables, census.tables as f64);
            add(Metric::TablesHeld, census.held as f64);
            add(Metric::TablesFailed, census.failed as f64);
            add(Metric::TablesBackfilling, census.backfilling as f64);
            for (metric, count) in count_skipped(subscription, &skipped) {
                add(metric, count);
            }
            add(Metric::BehindSeconds, census.behind.as_secs_f64());
            // So that a stack whose scrubs never mend anything shows a zero, and not a gap.
            add(Metric::ObjectsMended, 0.0);
            if let Some(swept) = swept.remove(&subscription.id()) {
                let age = (self.now() - swept.started).to_std().unwrap_or_default();
                add(Metric::SweepAgeSeconds, age.as_secs_f64());
            }
        }
        self.sweep_newcomers().await?;
        self.forget_departed(swept.into_keys().collect()).await?;
        // Last, as it reads sources: one that hangs must not cost the other alarms their metrics.
        for subscription in self.subscriptions.iter() {
            self.count_tables_at_risk(subscription, &records).await;
        }
        Ok(())
    }

    async fn count_tables_at_risk(&self, subscription: &Subscription, records: &[TableRecord]) {
        let (engine, budget) = (&self.function.engine, self.deadline.budget());
        let mut at_risk = 0.0;
        for (table, margin) in (engine.tables_at_risk(subscription, records, &budget)).await {
            let source = table.source();
            match margin {
                Ok(margin) => {
                    at_risk += 1.0;
                    tracing::warn!(%source, seconds_left = margin.left().as_secs(), "at risk");
                }
                Err(problem) => tracing::warn!(%source, %problem, "margin not known"),
            }
        }
        (self.metrics).add(subscription, Metric::TablesAtRisk, at_risk);
    }
}

/// The total, and each kind that there is: CloudWatch charges for every metric.
fn count_skipped(subscription: &Subscription, all: &[SkippedRecord]) -> BTreeMap<Metric, f64> {
    let Subscription { source, mirror, .. } = subscription;
    let mut counts = BTreeMap::from([(Metric::TablesSkipped, 0.0)]);
    for record in (all.iter()).filter(|it| it.path_under(source, mirror).is_some()) {
        for metric in [Metric::TablesSkipped, Metric::of_skipped(&record.skipped)] {
            *counts.entry(metric).or_default() += 1.0;
        }
    }
    counts
}

#[derive(Default)]
struct Collected(Mutex<Vec<Work>>);

impl Collected {
    fn into_work(self) -> Vec<Work> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Queue for Collected {
    async fn send(&self, work: Vec<Work>, _delay: Duration) -> Result<()> {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).extend(work);
        Ok(())
    }
}
