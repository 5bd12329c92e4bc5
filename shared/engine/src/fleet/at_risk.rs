//! Finding the tables whose sources will soon remove what their mirrors still lack.

use std::sync::Arc;

use crate::engine::{Budget, Engine};
use crate::fleet::probe::Prober;
use crate::fleet::tables::{PARALLEL_TABLES, Target};
use crate::format::margin::Margin;
use crate::problem::Result;
use crate::state::TableRecord;
use crate::state::checkpoint::TableState;
use crate::state::subscription::{Subscription, Table};

impl TableState {
    /// The mirror is a table, and is not known to keep up. A first copy or a rebuild takes what the
    /// source has by then, so it has no margin.
    pub fn uses_margin(self) -> bool {
        matches!(
            self,
            Self::Behind | Self::Held | Self::Failed | Self::Paused
        )
    }
}

impl Engine {
    /// The tables of a subscription whose margin is low, or cannot be asked for. Only the sources
    /// of tables that do not keep up are read, and only until the budget is spent.
    pub async fn tables_at_risk(
        &self,
        subscription: &Subscription,
        records: &[TableRecord],
        budget: &Budget,
    ) -> Vec<(Target, Result<Margin>)> {
        // The sweep reports a subscription whose globs are broken.
        let Ok(filter) = subscription.filter() else {
            return Vec::new();
        };
        let subscription = Arc::new(subscription.clone());
        let mut suspects = Vec::new();
        for record in records.iter().filter(|it| it.state().uses_margin()) {
            let path = subscription.path_of(record).filter(|it| filter.accepts(it));
            if let Some((path, format)) = path.zip(record.checkpoint.format.clone()) {
                let (subscription, path) = (subscription.clone(), path.to_owned());
                let table = Table { path, format };
                let target = Target {
                    subscription,
                    table,
                };
                suspects.push((target, &record.checkpoint));
            }
        }
        let (prober, mut at_risk) = (Prober::new(self), Vec::new());
        for step in suspects.chunks(PARALLEL_TABLES) {
            if budget.is_spent(self.clock.now()) {
                break;
            }
            let mut questions = Vec::new();
            for (target, checkpoint) in step {
                questions.push(prober.margin(target, checkpoint));
            }
            let margins = futures::future::join_all(questions).await;
            for ((target, _), margin) in step.iter().zip(margins) {
                let low = margin.map(|it| it.filter(Margin::is_low)).transpose();
                at_risk.extend(low.map(|low| (target.clone(), low)));
            }
        }
        at_risk
    }
}
