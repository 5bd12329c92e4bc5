//! Moving a replica forward one instant at a time: files, then the metadata table, then the commit.

mod files;

use std::collections::VecDeque;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Context, Depth, Next, Plan, Problem, Reader, Result, Stage, Write};

use super::indexes::{self, Indexes};
use super::part::{Part, id_of, is_runnable_plan};
use super::side_files::{self, SideFiles};
use super::{cleaning, metadata_table};
use crate::layout::PROPERTIES;
use crate::sync::stages::{copy_pending, remove_pending};
use crate::timeline::{Action, InstantFile};

const POSITION: &str = "commit";

/// Why the plan ends before the observation does.
enum Stop {
    /// It is as large as a plan may be.
    Full,
    /// The part with this root cannot go on by instants.
    Stuck(&'static str),
    Failed(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

/// One timeline's files that are still to be planned.
struct Queue<'p> {
    part: &'p Part,
    completions: VecDeque<&'p InstantFile>,
    pending: Vec<&'p InstantFile>,
}

impl<'p> Queue<'p> {
    fn new(part: &'p Part) -> Self {
        Self {
            part,
            completions: part.changes.completions().into(),
            pending: part
                .changes
                .additions
                .iter()
                .filter(|file| !file.is_completed())
                .collect(),
        }
    }

    fn copy_pending(&mut self, is_due: impl Fn(&InstantFile) -> bool) -> Vec<Stage> {
        let mut stages = Vec::new();
        copy_pending(
            &mut stages,
            self.pending.extract_if(.., |file| is_due(file)),
            Write::copy,
        );
        self.part.nest(stages)
    }
}

pub(super) struct Advance<'a> {
    context: &'a Context<'a>,
    data: &'a Part,
    plan: Plan,
    writes: usize,
    has_side_files: bool,
}

impl<'a> Advance<'a> {
    /// The inner error is the root of a part that needs a rebuild instead.
    pub async fn plan(
        context: &'a Context<'a>,
        data: &'a Part,
        metadata: Option<&'a Part>,
    ) -> Result<Result<Plan, &'static str>> {
        let mut advance = Self {
            context,
            data,
            plan: super::idle(context, Next::More),
            writes: 0,
            has_side_files: false,
        };
        match advance.build(metadata).await {
            Ok(()) | Err(Stop::Full) => Ok(Ok(advance.plan)),
            Err(Stop::Stuck(root)) => Ok(Err(root)),
            Err(Stop::Failed(problem)) => Err(problem),
        }
    }

    async fn build(&mut self, metadata: Option<&'a Part>) -> Result<(), Stop> {
        let data = self.data;
        let parts: Vec<&Part> = [Some(data), metadata].into_iter().flatten().collect();
        let mirrored = data.pair.mirror.file.as_ref();
        let properties = indexes::wanted_properties(data, metadata.is_some())?;
        let is_thorough = self.context.depth >= Depth::Full
            || mirrored.is_some_and(|file| file.bytes != properties);
        if let Some(metadata) = metadata {
            // An index leaves the properties before its files go.
            if indexes::narrow(&mut self.plan.stages, data, &Indexes::kept(data))? {
                return Ok(());
            }
            self.refresh_indexes(metadata, is_thorough).await?;
        }
        if is_thorough || side_files::index_definitions_differ(&data.pair).await? {
            self.copy_side_files().await?;
        }
        for part in &parts {
            let mut stages = Vec::new();
            part.changes.set_aside(&mut stages);
            part.changes.remove_undone_completions(&mut stages);
            self.push(part.nest(stages));
        }
        let (mut commits, mut deltas) = (Queue::new(data), metadata.map(Queue::new));
        for queue in [Some(&mut commits), deltas.as_mut()].into_iter().flatten() {
            for clean in cleaning::unfinished(queue.part, self.context.cursor) {
                self.clean(
                    queue.part,
                    &queue.part.pair.mirror.reader,
                    clean,
                    Vec::new(),
                )
                .await?;
                self.push(queue.copy_pending(|it| id_of(it) == id_of(clean)));
            }
        }
        self.publish_all(&mut commits, &mut deltas).await?;
        // The metadata table's markers go first: 1.x trusts a deltacommit that has no marker here.
        for queue in [deltas.as_mut(), Some(&mut commits)].into_iter().flatten() {
            let mut stages = Vec::new();
            remove_pending(&mut stages, &queue.part.changes.undone);
            self.push(queue.part.nest(stages));
        }
        for queue in [Some(&mut commits), deltas.as_mut()].into_iter().flatten() {
            self.push(queue.copy_pending(|_| true));
        }
        if let Some(metadata) = metadata {
            let (mut stages, pair) = (Vec::new(), &metadata.pair);
            indexes::put_properties(
                &mut stages,
                pair.mirror.file.as_ref(),
                pair.source.file.fetched.bytes.clone(),
            );
            self.push(metadata.nest(stages));
        }
        indexes::put_properties(&mut self.plan.stages, mirrored, properties);
        self.finish(&parts);
        Ok(())
    }

    async fn refresh_indexes(&mut self, metadata: &Part, is_thorough: bool) -> Result<(), Stop> {
        let source = &self.data.pair.source;
        if is_thorough {
            self.push(indexes::remove_dropped(self.data, metadata).await?);
        }
        self.push(indexes::fill_new(self.data, metadata).await?);
        // Hudi drops an index by changing the properties first, so unchanged ones vouch for the listing.
        if Indexes::kept(self.data).available != Indexes::of(source.properties()).available
            && !source.file.is_backup()
        {
            let now = source.reader.head(PROPERTIES).await?;
            if now.is_none_or(|now| now.etag != source.file.fetched.object.etag) {
                return Err(Stop::Full);
            }
        }
        Ok(())
    }

    /// Merges the two timelines without comparing their clocks: a deltacommit goes just before the
    /// commit with its time, and the metadata table's own instants go once all before them have.
    async fn publish_all(
        &mut self,
        commits: &mut Queue<'a>,
        deltas: &mut Option<Queue<'a>>,
    ) -> Result<(), Stop> {
        loop {
            while let Some(deltas) = deltas.as_mut()
                && let Some(&own) = deltas.completions.front()
                && !commits
                    .completions
                    .iter()
                    .any(|commit| is_delta_of(own, commit))
            {
                deltas.completions.pop_front();
                self.publish(deltas, own, None).await?;
            }
            let Some(commit) = commits.completions.pop_front() else {
                return Ok(());
            };
            self.publish(commits, commit, deltas.as_mut()).await?;
            if self.writes >= self.context.settings.files_per_plan.get() {
                return Err(Stop::Full);
            }
        }
    }

    async fn publish(
        &mut self,
        queue: &mut Queue<'a>,
        file: &'a InstantFile,
        deltas: Option<&mut Queue<'a>>,
    ) -> Result<(), Stop> {
        let part = queue.part;
        // Logs may be named after a compaction that was planned before this instant completed.
        let horizon = file
            .name
            .completion
            .as_ref()
            .unwrap_or(&file.name.requested)
            .max(&file.name.requested);
        self.push(queue.copy_pending(|it| !is_runnable_plan(it) && it.name.requested <= *horizon));
        let deletes = self.copy_files(part, file).await?;
        if let Some(deltas) = deltas
            && let Some(index) = deltas
                .completions
                .iter()
                .position(|delta| is_delta_of(delta, file))
            && let Some(delta) = deltas.completions.remove(index)
        {
            Box::pin(self.publish(deltas, delta, None)).await?;
        }
        let mut stages = Vec::new();
        stages.together(
            "remove rolled-back files",
            deletes.into_iter().map(Write::delete),
        );
        stages.together("completed instant", [Write::copy(&file.object)]);
        match file.name.action {
            Action::Clean => {
                self.clean(part, &part.pair.source.reader, file, stages)
                    .await?
            }
            _ => self.push(part.nest(stages)),
        }
        // Only now, so that the replica never holds a plan that a writer could run.
        self.push(queue.copy_pending(|it| id_of(it) == id_of(file)));
        if file.name.action.is_write() && !part.is_metadata_table() {
            self.plan.last_instant = Some(file.name.requested.clone());
        }
        Ok(())
    }

    /// `first` publishes the clean. Its deletes follow, so no reader meets a gap unwarned.
    async fn clean(
        &mut self,
        part: &Part,
        holder: &Reader,
        clean: &InstantFile,
        mut first: Vec<Stage>,
    ) -> Result<(), Stop> {
        let mut batches = cleaning::next_batches(self.context, part, holder, clean)
            .await?
            .ok_or(Stop::Stuck(part.root))?;
        cleaning::note(&mut self.plan.cursor, &batches, part);
        first.append(&mut batches.stages);
        self.push(part.nest(first));
        if !batches.finishes {
            self.plan.progress = Some(batches.progress);
            return Err(Stop::Full);
        }
        Ok(())
    }

    async fn copy_side_files(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_side_files, true) {
            let side = SideFiles::compare(&self.data.pair, false).await?;
            self.plan.stages.together(
                "schemas and index definitions",
                side.copies.iter().map(Write::copy),
            );
        }
        Ok(())
    }

    /// Archival comes last: every clean and rollback that it passes has been applied by then.
    fn finish(&mut self, parts: &[&Part]) {
        self.plan.cursor.remove(POSITION);
        self.plan.cursor.remove(metadata_table::SEEN);
        for part in parts {
            let mut stages = Vec::new();
            part.changes.copy_history(&mut stages, Write::copy);
            part.changes.remove_archived(&mut stages);
            part.changes.prune_history(&mut stages);
            self.push(part.nest(stages));
            part.remember(&mut self.plan.cursor);
        }
        if parts
            .iter()
            .all(|part| part.pair.source.cut.iter().next().is_none())
        {
            self.plan.next = Next::Done;
        }
        self.plan.last_instant = self
            .data
            .source()
            .last_commit()
            .map(|it| it.id.time.clone());
        self.plan.progress = cleaning::source_run_progress(&self.plan.cursor);
    }

    fn push(&mut self, stages: Vec<Stage>) {
        self.writes += stages.iter().map(|stage| stage.writes.len()).sum::<usize>();
        self.plan.stages.extend(stages);
    }
}

fn is_delta_of(delta: &InstantFile, commit: &InstantFile) -> bool {
    delta.name.action == Action::DeltaCommit
        && commit.name.action != Action::Savepoint
        && delta.name.requested == commit.name.requested
}
