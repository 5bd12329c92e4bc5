//! Keeping standby catalogs current, in rounds on the backfill queue, apart from any commit's pass.

use std::time::Duration;

use futures::{StreamExt, stream};
use lakemirror_catalog::{Name, Outcome, Report, Standby, Writing};
use lakemirror_engine::{Catalogs, Problem, Result, Subscription, Work};

use crate::invocation::Invocation;
use crate::metrics::Metric;

/// Bounds memory, as each holds a page of partitions.
const ENTRIES_AT_ONCE: usize = 4;

type Position = Option<(String, String)>;

impl Invocation<'_> {
    /// A round for each subscription that names catalogs.
    pub fn catalog_rounds(&self) -> Vec<Work> {
        let named = self.subscriptions.iter().filter(|it| it.catalogs.is_some());
        named.map(|it| round(it, None)).collect()
    }

    /// Problems are counted for the alarm, and fail no message: the next round is the retry.
    pub async fn catalog(&self, subscription: &Subscription, after: Position) -> Result<()> {
        let Some(catalogs) = &subscription.catalogs else {
            return Ok(());
        };
        let mut problems = Vec::new();
        let rest = self
            .register(subscription, catalogs, after, &mut problems)
            .await;
        let rest = rest.unwrap_or_else(|problem| {
            problems.push(problem);
            None
        });
        (self.metrics).add(subscription, Metric::CatalogProblems, problems.len() as f64);
        for problem in problems {
            tracing::error!(source = %subscription.source, kind = ?problem.kind, %problem, "not registered");
        }
        match (rest, &self.function.queues) {
            (None, _) => Ok(()),
            (rest, Some(queues)) => {
                (queues
                    .backfill
                    .send(vec![round(subscription, rest)], Duration::ZERO))
                .await
            }
            (_, None) => Err(lakemirror_engine::fleet::Queues::lacking(
                &subscription.source,
            )),
        }
    }

    /// Returns the last entry that is done, if time ran out. It always gets past one, so that a
    /// chain of messages ends.
    async fn register(
        &self,
        subscription: &Subscription,
        catalogs: &Catalogs,
        after: Position,
        problems: &mut Vec<Problem>,
    ) -> Result<Position> {
        let (engine, aws) = (&self.function.engine, &self.function.aws);
        let stop_at = self.deadline.budget().stop_at.unwrap_or_else(|| self.now());
        let end = tokio::time::Instant::now() + (stop_at - self.now()).to_std().unwrap_or_default();
        let too_long = |object: String| {
            let remedy =
                "Raise the stack's TimeoutSeconds, or run `lakemirror catalog` on a schedule";
            Problem::refused(object, "it takes longer than one invocation", remedy)
        };
        let standby = Standby::new(engine, aws, (subscription, catalogs), Writing::ForReal)?;
        let survey = tokio::time::timeout_at(end, standby.survey()).await;
        let mut survey =
            survey.map_err(|_| too_long(format!("the search of {}", catalogs.from)))??;
        problems.append(&mut survey.problems);
        let after = after.map(|(database, name)| Name { database, name });
        survey.entries.retain(|it| Some(it) > after.as_ref());

        let registrations: Vec<_> = survey
            .entries
            .iter()
            .map(|it| standby.register(it))
            .collect();
        let mut reports = stream::iter(registrations).buffered(ENTRIES_AT_ONCE);
        let mut done = None;
        for entry in &survey.entries {
            let Ok(report) = tokio::time::timeout_at(end, reports.next()).await else {
                if done.is_none() {
                    problems.push(too_long(format!("{} {entry}", catalogs.from)));
                }
                let Name { database, name } = done.unwrap_or(entry).clone();
                return Ok(Some((database, name)));
            };
            problems.extend(report.and_then(log));
            done = Some(entry);
        }
        let (source, entries) = (&subscription.source, survey.entries.len());
        tracing::info!(%source, entries, "catalog checked");
        Ok(None)
    }
}

fn round(subscription: &Subscription, after: Position) -> Work {
    Work::Catalog {
        subscription: subscription.id(),
        after,
    }
}

/// Logs a change, and returns a problem.
fn log(report: Report) -> Option<Problem> {
    if matches!(
        report.result,
        Outcome::Created | Outcome::Updated | Outcome::Dropped
    ) {
        let partitions = report.partitions.written();
        tracing::info!(entry = %report.entry, result = ?report.result, partitions, "registered");
    }
    report.problem
}
