//! What a round will do, decided by reading alone.

use super::Rounds;
use crate::checkpoint::{Cursor, TableState};
use crate::claim::Claim;
use crate::engine::Preview;
use crate::format::{Context, Depth, Scope};
use crate::marker::{Marker, StoredMarker};
use crate::plan::{Next, Plan, Stage, Stages, Write};
use crate::problem::{Problem, ProblemKind, Result};
use crate::share;

pub(super) enum Step {
    Promoted,
    FinishRedo,
    /// Keep the mirror's metadata as a generation.
    Retire(Vec<Stage>),
    /// Remove the metadata that was kept.
    Clear(Vec<Stage>),
    Apply(Box<Plan>),
}

impl Rounds<'_> {
    pub async fn preview(mut self) -> Result<Preview> {
        let mut preview = Preview::default();
        loop {
            let stages = match self.decide().await?.1 {
                Step::Promoted => {
                    preview.promoted = true;
                    return Ok(preview);
                }
                Step::Apply(plan) => {
                    // Only a plan that moves its cursor can be followed without its writes.
                    let moved = plan.next == Next::More
                        && plan.backfill
                        && plan.cursor != self.checkpoint.cursor;
                    self.checkpoint.cursor = plan.cursor.clone();
                    preview.plans.push(*plan);
                    if moved {
                        continue;
                    }
                    return Ok(preview);
                }
                Step::FinishRedo => Vec::new(),
                Step::Retire(stages) | Step::Clear(stages) => stages,
            };
            preview.plans.push(Plan {
                stages,
                next: Next::More,
                backfill: true,
                ..Plan::default()
            });
            return Ok(preview);
        }
    }

    pub(super) async fn decide(&mut self) -> Result<(Claim, Step)> {
        self.marker_read = self.engine.clock.now();
        // A table in sync almost always has a routine marker: plan beside reading it.
        let routine = self.was_in_sync();
        let early_plan = async {
            match routine {
                true => Some(self.plan(false).await),
                false => None,
            }
        };
        let (stored, early_plan) = futures::join!(Marker::read(&self.mirror), early_plan);
        let (stored, mut early_plan) = (stored?, early_plan);
        self.foreign = stored.as_ref().is_some_and(|StoredMarker { marker, .. }| {
            let narrows =
                marker.scope == Scope::Table && self.request.subscription.scope == Scope::Timeline;
            marker.source != self.request.source() || narrows
        });
        let generation = stored.as_ref().map_or(0, |stored| stored.marker.generation);
        if std::mem::replace(&mut self.checkpoint.generation, generation) != generation {
            // The mirror was emptied or replaced, so the cursor describes nothing.
            early_plan = None;
            self.checkpoint.cursor = Cursor::default();
        }
        let claim =
            Claim::check(self.request, &self.mirror, stored, self.engine.state.kind()).await?;
        let marker = &claim.marker;
        let step = if marker.promoted.is_some() {
            Step::Promoted
        } else if marker.redo {
            Step::FinishRedo
        } else if marker.retiring {
            Step::Clear(self.clearing(marker).await?)
        } else {
            let planned = match early_plan {
                _ if marker.format != self.request.table.format => self.other_format(marker).await,
                Some(planned) if claim.is_routine() => planned,
                _ => self.plan(marker.adopting).await,
            };
            match planned {
                Err(problem) if problem.kind == ProblemKind::Recreated && self.follows() => {
                    Step::Retire(self.retirement(marker).await?)
                }
                planned => Step::Apply(Box::new(planned?)),
            }
        };
        Ok((claim, step))
    }

    fn was_in_sync(&self) -> bool {
        self.checkpoint.state == TableState::InSync && !self.checkpoint.interrupted
    }

    async fn plan(&self, adopting: bool) -> Result<Plan> {
        let (subscription, now) = (self.request.subscription, self.engine.clock.now());
        let shares_pending =
            self.checkpoint.sharing && share::pending(self.engine, &self.request.mirror()).await?;
        let depth = match self.checkpoint.interrupted {
            true => self.depth.max(Depth::Full),
            false => self.depth,
        };
        let context = Context {
            source: &self.source,
            mirror: &self.mirror,
            scope: subscription.scope,
            depth,
            settings: subscription.settings,
            cursor: &self.checkpoint.cursor,
            was_in_sync: self.was_in_sync() && self.checkpoint.warnings.is_empty() && !adopting,
            hints: &self.request.hints,
            missing: &self.missing,
            adopting,
            can_share: self.engine.queue.is_some(),
            shares_pending,
            now,
        };
        self.format.plan(context).await
    }

    /// A table of another format at this path is a re-creation, once it is whole.
    async fn other_format(&self, marker: &Marker) -> Result<Plan> {
        let was = format!("the mirror holds a {} table", marker.format);
        match self.plan(false).await {
            Ok(_) => Err(Problem::new(
                ProblemKind::Recreated,
                self.source.location(),
                format!(
                    "{was}, and the source is now a {} table",
                    self.request.table.format
                ),
                "Run `lakemirror resync` to replace the replica, or `lakemirror promote` to keep it",
            )),
            failed => failed,
        }
    }

    fn follows(&self) -> bool {
        let subscription = self.request.subscription;
        subscription.scope == Scope::Timeline
            || subscription.follow_recreated
            || self.depth.is_resync()
    }

    async fn retirement(&self, marker: &Marker) -> Result<Vec<Stage>> {
        let groups = self
            .engine
            .formats
            .named(&marker.format)?
            .metadata_objects(&self.mirror)
            .await?;
        let mut stages = Vec::new();
        let keep = groups
            .iter()
            .flatten()
            .map(|object| Write::Retire(object.into()));
        stages.together("keep the old generation", keep);
        Ok(stages)
    }

    async fn clearing(&self, marker: &Marker) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        for group in self
            .engine
            .formats
            .named(&marker.format)?
            .metadata_objects(&self.mirror)
            .await?
        {
            // The next generation uses some of these names again.
            stages.together(
                "clear the old generation",
                group.iter().map(Write::delete_unchanged),
            );
        }
        Ok(stages)
    }
}
