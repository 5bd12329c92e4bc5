//! A table's pass, in metrics and in the log.

use lakemirror_engine::fleet::{Call, Served};
use lakemirror_engine::{Report, Result, TableState, Totals};

use crate::invocation::Invocation;
use crate::metrics::Metric;

impl Invocation<'_> {
    pub async fn pass(&self, call: &Call<'_>) -> Result<()> {
        let (queues, budget) = (self.function.queues.as_ref(), self.deadline.budget());
        let Some(served) = self.function.engine.serve(call, queues, &budget).await else {
            return Ok(());
        };
        self.measure(call, &served);
        log(call, &served.report);
        if let Some(problem) = served.report.checkpoint.long_wait(self.now()) {
            tracing::warn!(source = problem.object, %problem, "waiting");
        }
        if served.mended > 0 {
            (self.metrics).add(
                call.subscription,
                Metric::ObjectsMended,
                served.mended as f64,
            );
            let mirror = call.subscription.mirror.join(&call.table.path);
            tracing::error!(%mirror, objects = served.mended, "mended");
        }
        served.result
    }

    fn measure(&self, call: &Call<'_>, served: &Served) {
        let report = &served.report;
        let add = |metric, value| self.metrics.add(call.subscription, metric, value);
        self.metrics.copied(call.subscription, report.totals);
        // Only the census reports zero: one table's health says nothing of the others'.
        match report.checkpoint.state {
            TableState::Held => add(Metric::TablesHeld, 1.0),
            TableState::Failed => add(Metric::TablesFailed, 1.0),
            _ => {}
        }
        let is_left_to_the_sweep =
            self.function.wakes_on_completions && call.unannounced && !served.has_new_commit;
        let live = !report.backfill && report.totals != Totals::default() && !is_left_to_the_sweep;
        let Some(changed) = report.oldest_change.filter(|_| live) else {
            return;
        };
        let lag = (self.now() - changed).to_std().unwrap_or_default();
        add(Metric::LagSeconds, lag.as_secs_f64());
        if call.unannounced && lag >= self.function.event_grace {
            add(Metric::MissedChanges, 1.0);
            let source = call.subscription.source.join(&call.table.path);
            tracing::warn!(%source, %changed, "no event announced this change");
        }
    }
}

/// A pass that finds nothing to do is not worth its line in CloudWatch.
fn log(call: &Call<'_>, report: &Report) {
    let source = call.subscription.source.join(&call.table.path);
    let (checkpoint, totals) = (&report.checkpoint, report.totals);
    if let (TableState::Held, Some(problem)) = (checkpoint.state, &checkpoint.problem) {
        tracing::error!(%source, kind = ?problem.kind, %problem, "held");
    }
    if totals == Totals::default() {
        return tracing::debug!(%source, outcome = ?report.outcome, "nothing written");
    }
    for problem in &checkpoint.warnings {
        tracing::warn!(%source, %problem, "warning");
    }
    tracing::info!(
        %source,
        mirror = %call.subscription.mirror.join(&call.table.path),
        state = checkpoint.state.name(),
        lastInstant = checkpoint.last_instant,
        copied = totals.copied,
        bytes = totals.bytes,
        deleted = totals.deleted,
        setAside = totals.set_aside,
        "mirrored"
    );
}
