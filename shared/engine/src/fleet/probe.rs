//! Asking a source for changes that no pass has seen, which tells an idle table from a stuck one.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::clock::Time;
use crate::engine::Engine;
use crate::fleet::tables::Target;
use crate::format::Depth;
use crate::format::margin::Margin;
use crate::format::plan::Next;
use crate::problem::{Problem, ProblemKind, Result};
use crate::state::checkpoint::Checkpoint;

/// For each question. Planning a large rebuild takes longer, and is cut short.
const PATIENCE: Duration = Duration::from_secs(15);

/// How a table stands now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probed {
    InSync {
        last_instant: Option<String>,
    },
    Behind {
        /// When the source stored the oldest change that the mirror lacks, if that is known.
        since: Option<Time>,
        /// What a pass would wait for the source's writer to finish.
        waits_for: Option<String>,
    },
    Promoted,
}

pub struct Prober<'a> {
    engine: &'a Engine,
    /// Buckets that did not answer, so that thousands of tables do not each wait for them.
    silent: Mutex<BTreeMap<String, Problem>>,
}

impl<'a> Prober<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let silent = Mutex::default();
        Self { engine, silent }
    }

    /// The error is what a pass would end with.
    pub async fn probe(&self, target: &Target, checkpoint: &Checkpoint) -> Result<Probed> {
        // A plan that waits may have noted the source without mirroring it.
        let question = (self.engine).is_unchanged(&target.subscription, &target.table, checkpoint);
        if self.ask(target, question).await? && checkpoint.waiting_since.is_none() {
            let last_instant = checkpoint.last_instant.clone();
            return Ok(Probed::InSync { last_instant });
        }
        // At this depth a writer in the middle of a change counts as behind, and not as a loss.
        let request = target.request(Depth::Event);
        let Ok(preview) = tokio::time::timeout(PATIENCE, self.engine.preview(&request)).await
        else {
            return Ok(Probed::Behind {
                since: None,
                waits_for: None,
            });
        };
        let preview = preview?;
        let last = preview.plans.last();
        Ok(if preview.promoted {
            Probed::Promoted
        } else if preview.is_idle() {
            let last_instant = last.and_then(|plan| plan.last_instant.clone());
            Probed::InSync { last_instant }
        } else {
            Probed::Behind {
                since: preview.plans.iter().filter_map(|it| it.oldest_change).min(),
                waits_for: last.and_then(|plan| match &plan.next {
                    Next::Wait(reason) | Next::Recheck(reason, _) => Some(reason.clone()),
                    Next::Done | Next::More => None,
                }),
            }
        })
    }

    /// How much further the mirror can fall behind. `None` if that cannot be estimated.
    pub async fn margin(&self, target: &Target, checkpoint: &Checkpoint) -> Result<Option<Margin>> {
        let (Some(last_instant), subscription) = (&checkpoint.last_instant, &target.subscription)
        else {
            return Ok(None);
        };
        let format = self.engine.formats.named(&target.table.format)?;
        let source = (self.engine.source_reader(subscription)?).at(&target.table.path);
        let question = format.margin(&source, subscription.scope, last_instant);
        self.ask(target, question).await
    }

    async fn ask<T>(
        &self,
        target: &Target,
        question: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let silent = || self.silent.lock().unwrap_or_else(PoisonError::into_inner);
        let source = &target.subscription.source;
        let bucket = source.bucket().map(|_| source.with_path("").to_string());
        if let Some(problem) = bucket
            .as_ref()
            .and_then(|bucket| silent().get(bucket).cloned())
        {
            return Err(problem);
        }
        let late = |_| {
            Err(Problem::unavailable(
                target.source(),
                "it did not answer in time",
            ))
        };
        let answer = (tokio::time::timeout(PATIENCE, question).await).unwrap_or_else(late);
        if let (Some(bucket), Err(problem)) = (bucket, &answer)
            && problem.kind == ProblemKind::Unavailable
        {
            silent().insert(bucket, problem.clone());
        }
        answer
    }
}
