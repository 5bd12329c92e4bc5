//! Landing a plan's stages in their order, and letting its tidying give way to a newer commit.

use std::time::Duration;

use crate::clock::Time;
use crate::engine::FENCE_INTERVAL;
use crate::format::Scope;
use crate::format::cursor::Cursor;
use crate::format::plan::{Cause, Stage, StepKind, waves};
use crate::mirror::marker::Marker;
use crate::mirror::ownership::Claim;
use crate::pass::retention::SLICE;
use crate::pass::table::Pass;
use crate::pass::writer::{Halt, is_delete};
use crate::problem::{Problem, Result};

/// Round trips of keeping between two looks at the clock.
const ROUNDS_PER_CHUNK: usize = 8;
/// An archival looks for new commits this often.
const ARCHIVING_SLICE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Landed {
    All,
    /// The rest of a clean or an archival gave way to a newer commit, and is left to the next plan.
    Part,
}

impl Pass<'_> {
    /// What the stages keep is filed under `generation`. Slow tidying stops once the source is no
    /// longer as the cursor `seen` has it.
    pub(super) async fn apply_stages(
        &mut self,
        claim: &Claim,
        stages: &[Stage],
        generation: u32,
        seen: Option<&Cursor>,
    ) -> Result<Landed, Halt> {
        let (mut looked, mut next_look) = (self.now(), None);
        let is_replica = self.request.subscription.scope == Scope::Table;
        let mut has_given_notice = false;
        for wave in waves(stages) {
            if !has_given_notice && wave.iter().flat_map(|it| &it.writes).any(is_delete) {
                self.writer.give_notice(stages).await?;
                has_given_notice = true;
            }
            if wave.iter().any(|stage| self.needs_care(stage)) {
                for stage in wave {
                    let landed = self.apply_alone(claim, stage, generation, seen, &mut looked);
                    if landed.await? == Landed::Part {
                        return Ok(Landed::Part);
                    }
                }
                continue;
            }
            self.check_fence(claim).await?;
            let archives =
                |it| self.format.step_kind(it) == Some(StepKind::Discard(Cause::Archived));
            let now = self.now();
            let seen = seen.filter(|_| {
                is_replica
                    && wave.iter().all(archives)
                    && now >= *next_look.get_or_insert(now + ARCHIVING_SLICE)
            });
            let (applied, has_moved) = futures::join!(
                self.writer.apply_together(wave, generation),
                self.source_has_moved(seen)
            );
            applied?;
            if has_moved? {
                return Ok(Landed::Part);
            }
            next_look = next_look.filter(|_| seen.is_none());
        }
        self.writer.discard_drafts().await?;
        Ok(Landed::All)
    }

    /// It saves a position, ends or is counted in its own way, or keeps each file that it removes.
    fn needs_care(&self, stage: &Stage) -> bool {
        stage.cursor.is_some()
            || matches!(
                self.format.step_kind(stage),
                Some(StepKind::Mend | StepKind::PrepareIfThere)
            )
            || !self.writer.leaving(&stage.writes).is_empty()
    }

    async fn apply_alone(
        &mut self,
        claim: &Claim,
        stage: &Stage,
        generation: u32,
        seen: Option<&Cursor>,
        looked: &mut Time,
    ) -> Result<Landed, Halt> {
        let kind = self.format.step_kind(stage);
        let seen = seen.filter(|_| {
            kind == Some(StepKind::Discard(Cause::Cleaned))
                && !self.writer.leaving(&stage.writes).is_empty()
        });
        let most = seen.map_or(usize::MAX, |_| self.engine.concurrency * ROUNDS_PER_CHUNK);
        for writes in stage.writes.chunks(most) {
            self.check_fence(claim).await?;
            let before = self.writer.totals().objects();
            let keeps = !self.writer.leaving(writes).is_empty();
            let applied = self.writer.apply(writes, generation).await;
            if kind == Some(StepKind::Mend) {
                self.mended += self.writer.totals().objects() - before;
            }
            match applied {
                Err(Halt::Missing(_)) if kind == Some(StepKind::PrepareIfThere) => {}
                applied => applied?,
            }
            if keeps && self.now() >= *looked + SLICE {
                if self.source_has_moved(seen).await? {
                    return Ok(Landed::Part);
                }
                *looked = self.now();
            }
        }
        if let Some(cursor) = &stage.cursor {
            self.checkpoint.cursor = cursor.clone();
            self.save().await?;
        }
        Ok(Landed::All)
    }

    async fn source_has_moved(&self, seen: Option<&Cursor>) -> Result<bool> {
        let scope = self.request.subscription.scope;
        match seen {
            Some(seen) => Ok(!self.format.is_unchanged(&self.source, scope, seen).await?),
            None => Ok(false),
        }
    }

    async fn check_fence(&mut self, claim: &Claim) -> Result<(), Halt> {
        let now = self.now();
        if now < self.marker_read + FENCE_INTERVAL {
            return Ok(());
        }
        self.marker_read = now;
        let stored = Marker::read(&self.mirror).await?;
        if stored.is_some_and(|stored| stored.marker == claim.marker) {
            return Ok(());
        }
        let problem = Problem::unavailable(self.mirror.location(), "its marker keeps changing");
        Err(Halt::Conflict(problem))
    }
}
