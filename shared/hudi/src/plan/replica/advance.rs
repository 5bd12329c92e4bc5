//! Moving a replica forward one instant at a time: files, then the metadata table, then the commit.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakemirror_engine::{Context, Depth, Fetched, Next, Object, Plan, Result, Stage, Write};

use super::conveyor::{Completion, Conveyor};
use super::cursor::{
    forget_metadata_table, idle, marked_indexes, set_index_definitions, set_marked_indexes,
};
use super::queue::{Queue, is_delta_of};
use super::rebuild_reason::{RebuildReason, Stop};
use super::table_diff::TableDiff;
use super::{cleaning, completion_order, indexes, instant_files, replaced};
use crate::diff::auxiliary::{AuxiliaryDiff, index_definitions};
use crate::diff::lineage::{may_be_another_empty_table, needs_properties_first};
use crate::plan::order;
use crate::step::{Step, Steps};
use crate::table::auxiliary::instant_of;
use crate::table::data_file::is_partition_marker;
use crate::table::metadata_table::Indexes;
use crate::table::state::TableRole;
use crate::table::timeline::{Action, InstantFile};

pub(super) enum Advanced {
    By(Box<Plan>),
    /// This table cannot go on by instants.
    Stuck(TableRole, RebuildReason),
}

pub(super) struct Advance<'a> {
    context: &'a Context<'a>,
    data: &'a TableDiff,
    plan: Plan,
    conveyor: Conveyor,
    /// Compared once, when something first calls for it.
    auxiliary: Option<AuxiliaryDiff>,
    /// The times of the data table's completions that the plan has not reached.
    unreached: BTreeSet<&'a str>,
    /// The partitions whose marker the mirror is known to have.
    marked: BTreeSet<String>,
    /// The times of the table services whose pending files went with their rollback.
    ended: BTreeSet<&'a str>,
}

impl<'a> Advance<'a> {
    pub async fn plan(
        context: &'a Context<'a>,
        data: &'a TableDiff,
        metadata: Option<&'a TableDiff>,
    ) -> Result<Advanced> {
        for table in [Some(data), metadata].into_iter().flatten() {
            if let Some(reason) = RebuildReason::of(table).await? {
                return Ok(Advanced::Stuck(table.role(), reason));
            }
        }
        let completions = data.diff.completions().into_iter();
        let mut advance = Self {
            context,
            data,
            plan: idle(context, Next::More),
            conveyor: Conveyor::default(),
            auxiliary: None,
            marked: BTreeSet::new(),
            ended: BTreeSet::new(),
            unreached: completions.map(|it| it.name.requested.as_str()).collect(),
        };
        match advance.build(metadata).await {
            Ok(()) | Err(Stop::Full) => {}
            // The commits before it are whole, and a hold must not keep them back.
            Err(Stop::Stuck(TableRole::Data, RebuildReason::FileGone))
                if advance.plan.last_instant.is_some() => {}
            Err(Stop::Stuck(role, reason)) => return Ok(Advanced::Stuck(role, reason)),
            Err(Stop::Failed(problem)) => return Err(problem),
        }
        advance.plan.stages = advance.conveyor.into_stages();
        Ok(Advanced::By(Box::new(advance.plan)))
    }

    async fn build(&mut self, metadata: Option<&'a TableDiff>) -> Result<(), Stop> {
        let (data, observed) = (self.data, &self.data.observed);
        let tables: Vec<&TableDiff> = [Some(data), metadata].into_iter().flatten().collect();
        let mirrored = observed.mirror.file.as_ref();
        let properties = indexes::wanted_properties(data, metadata.is_some())?;
        let is_thorough = self.context.depth >= Depth::Full
            || mirrored.is_some_and(|file| file.bytes != properties);
        if let Some(metadata) = metadata {
            self.refresh_indexes(metadata, is_thorough).await?;
        }
        let undoes_a_write = (data.diff.removals.undone.iter()).any(|it| it.name.action.is_write());
        let source = data.source();
        let (original, copy) = futures::try_join!(
            index_definitions(source, &source.reader),
            index_definitions(source, &observed.mirror.reader)
        )?;
        set_index_definitions(&mut self.plan.cursor, source, original.as_ref());
        let compares_auxiliary = is_thorough
            || undoes_a_write
            || original.is_some_and(|it| copy.is_none_or(|copy| it.may_differ_from(&copy)));
        if may_be_another_empty_table(observed) {
            self.remove_foreign_auxiliary().await?;
        }
        let auxiliary = self.due_auxiliary(compares_auxiliary).await?;
        self.push(auxiliary);
        if needs_properties_first(observed) && !self.unreached.is_empty() {
            let offered = metadata.map(|_| indexes::kept(data)).unwrap_or_default();
            let bytes =
                offered.written_into(&data.source().reader, &data.source().file.fetched.bytes)?;
            if mirrored.is_some_and(|file| file.bytes != bytes && file.bytes != properties) {
                self.remove_auxiliary();
                self.push(properties_stages(mirrored, bytes));
                return Err(Stop::Full);
            }
        }
        for table in &tables {
            let mut stages = Vec::new();
            order::set_aside(&mut stages, &table.diff);
            order::remove_undone_plans(&mut stages, &table.diff);
            order::remove_undone_completions(&mut stages, &table.diff);
            self.push(table.nest(stages));
        }
        (self.conveyor).prepare(completion_order::notes(data), Vec::new());
        let (mut commits, mut deltas) = (Queue::new(data), metadata.map(Queue::new));
        self.publish_all(&mut commits, &mut deltas).await?;
        for queue in [Some(&mut commits), deltas.as_mut()].into_iter().flatten() {
            self.apply_cleans(queue).await?;
        }
        for table in &tables {
            let (mut stages, history) = (Vec::new(), &table.diff.history);
            order::copy_history(&mut stages, &table.observed, history, Write::copy);
            self.conveyor.after_commits(table.nest(stages));
        }
        self.remove_auxiliary();
        self.push(remove_undone_pending(data, metadata, |time| {
            !self.ended.contains(time)
        }));
        for queue in [Some(&mut commits), deltas.as_mut()].into_iter().flatten() {
            self.push(queue.copy_pending(|_| true));
        }
        if let Some(metadata) = metadata {
            let current = metadata.observed.mirror.file.as_ref();
            let bytes = metadata.source().file.fetched.bytes.clone();
            self.push(metadata.nest(properties_stages(current, bytes)));
        }
        self.push(properties_stages(mirrored, properties));
        Ok(self.finish(&tables).await?)
    }

    async fn refresh_indexes(
        &mut self,
        metadata: &TableDiff,
        is_thorough: bool,
    ) -> Result<(), Stop> {
        if indexes::offers_a_rebuilt_one(self.data, metadata).await? {
            return Err(Stop::Stuck(
                TableRole::Metadata,
                RebuildReason::IndexRebuilt,
            ));
        }
        let (source, kept) = (self.data.source(), indexes::kept(self.data));
        let marked = &marked_indexes(&self.plan.cursor) & &kept.available;
        set_marked_indexes(&mut self.plan.cursor, marked);
        // An index leaves the properties before its files go
        // (`HoodieTableMetadataUtil.deleteMetadataTablePartition`).
        let mut stages = Vec::new();
        if indexes::narrow(&mut stages, self.data, &kept)? {
            self.push(stages);
            return Err(Stop::Full);
        }
        if is_thorough {
            self.push(indexes::remove_dropped(self.data, metadata).await?);
        }
        let filling = indexes::fill_new(self.data, metadata, &mut self.plan.cursor).await?;
        self.push(filling);
        // So unchanged properties vouch for the listing of a new index, unless a rollback has
        // taken a commit's logs from it.
        if kept.available != Indexes::of(source.properties()).available
            && futures::try_join!(source.is_current(), source.keeps_its_completions())?
                != (true, true)
        {
            return Err(Stop::Full);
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
                && !(commits.completions.iter()).any(|commit| is_delta_of(own, commit))
                && !(commits.completions.iter()).any(|commit| deltas.shows_delta_of(commit))
            {
                deltas.completions.pop_front();
                self.publish(deltas, (own, None), None).await?;
            }
            let Some(commit) = commits.completions.pop_front() else {
                return Ok(());
            };
            self.publish(commits, (commit, None), deltas.as_mut())
                .await?;
            if self.is_full() {
                return Err(Stop::Full);
            }
        }
    }

    /// `commit` is the data table's instant, if `file` is its deltacommit.
    async fn publish(
        &mut self,
        queue: &mut Queue<'a>,
        (file, commit): (&'a InstantFile, Option<&InstantFile>),
        mut deltas: Option<&mut Queue<'a>>,
    ) -> Result<(), Stop> {
        let (table, time) = (queue.table, &file.name.requested);
        let files = instant_files::plan(
            self.context,
            (self.data, table),
            file,
            &mut self.plan.cursor,
            &mut self.marked,
        )
        .await?;
        // Logs may be named after a compaction that was planned before this instant completed.
        let horizon = file.name.completion.as_ref().unwrap_or(time).max(time);
        let is_due = |it: &InstantFile| !it.is_runnable_plan() && it.name.requested <= *horizon;
        let may_travel_early =
            files.are_hidden && is_pending_to_readers(table, file) && !queue.has_plan_among(is_due);
        let mut pending = queue.copy_pending(is_due);
        if !table.is_metadata_table() {
            self.unreached.remove(time.as_str());
            let auxiliary = self.due_auxiliary(files.may_have_auxiliary_files).await?;
            if !auxiliary.is_empty() {
                self.push(std::mem::take(&mut pending));
                self.push(auxiliary);
            }
        }
        if !may_travel_early {
            self.conveyor.wait_for_all();
        }
        self.conveyor.prepare(pending, files.stages);
        if !may_travel_early {
            self.conveyor.wait_for_all();
        }
        if files.progress.is_some() {
            self.plan.progress = files.progress;
            return Err(Stop::Full);
        }
        if let Some(deltas) = deltas.as_deref_mut()
            && let Some(index) = (deltas.completions.iter()).position(|it| is_delta_of(it, file))
            && let Some(delta) = deltas.completions.remove(index)
        {
            Box::pin(self.publish(deltas, (delta, Some(file)), None)).await?;
        }
        let mut stages = Vec::new();
        stages.add(
            Step::RemoveUndoneFiles,
            files.deletes.into_iter().map(Write::delete),
        );
        if file.name.action == Action::Rollback && !table.is_metadata_table() {
            stages.extend(self.end_services(time, deltas.as_deref()));
        }
        stages.add(Step::CompletedInstant, [Write::copy(&file.object)]);
        let dropped = replaced::removed_by_the_source(table, &files.dropped).await?;
        stages.add(Step::RemoveSuperseded, dropped);
        let completion = match (commit, &file.name.action) {
            (Some(commit), _) if commit.name.action.is_write() => Completion::DeltaOfWrite,
            (None, Action::Clean) if !table.is_metadata_table() => Completion::Clean,
            _ => Completion::Other,
        };
        self.conveyor.publish(completion, table.nest(stages));
        if !may_travel_early {
            self.conveyor.wait_for_all();
        }
        match file.name.action {
            Action::Clean if file.lacks_content() => {
                return Err(Stop::Stuck(table.role(), RebuildReason::Unreadable));
            }
            Action::Clean => queue.cleans.push(file),
            // Only now, so that the replica never holds a plan that a writer could run.
            _ => self.push(queue.copy_pending(|it| it.id() == file.id())),
        }
        if file.name.action.is_write() && !table.is_metadata_table() {
            self.plan.last_instant = Some(time.clone());
        }
        Ok(())
    }

    /// Removes the plans that `rollback` takes back before it completes, as Hudi does. In layout V1, an
    /// archival past one that lingered would look like a gap.
    fn end_services(&mut self, rollback: &str, deltas: Option<&Queue<'a>>) -> Vec<Stage> {
        let (data, mut stages) = (self.data, Vec::new());
        let ended: BTreeSet<&str> = (data.services_ended_by(rollback))
            .filter(|_| data.source().layout().is_v1())
            .filter(|time| deltas.is_none_or(|it| !it.has_yet_to_undo(time)))
            .collect();
        if let Some(diff) = &mut self.auxiliary {
            let is_due = |it: &mut Object| instant_of(&it.key).is_some_and(|it| ended.contains(it));
            let undone = Vec::from_iter(diff.undone.extract_if(.., is_due));
            order::set_aside_and_remove(&mut stages, Step::RemoveUndoneFiles, &undone);
        }
        let metadata = deltas.map(|it| it.table);
        stages.extend(remove_undone_pending(data, metadata, |it| {
            ended.contains(it)
        }));
        self.ended.extend(ended);
        stages
    }

    /// A clean's deletes follow its completed file, so that no reader meets a gap unwarned, and
    /// follow all commits, so that none waits for them. Its plan comes last, and marks it as applied.
    async fn apply_cleans(&mut self, queue: &mut Queue<'a>) -> Result<(), Stop> {
        let table = queue.table;
        let earlier = cleaning::unfinished(table, self.context.cursor).into_iter();
        let earlier = earlier.map(|clean| (&table.observed.mirror.reader, clean));
        let new = std::mem::take(&mut queue.cleans).into_iter();
        let new = new.map(|clean| (&table.source().reader, clean));
        for (holder, clean) in earlier.chain(new).collect::<Vec<_>>() {
            let batches = cleaning::next_batches(self.context, table, holder, clean).await?;
            let batches = batches.ok_or(Stop::Stuck(table.role(), RebuildReason::Unreadable))?;
            cleaning::note(&mut self.plan.cursor, &batches, table);
            let is_independent = batches.finishes && batches.stages.iter().all(only_deletes_data);
            let mut stages = table.nest(batches.stages);
            if !batches.finishes {
                self.push(stages);
                self.plan.progress = Some(batches.progress);
                return Err(Stop::Full);
            }
            let marks = queue.copy_pending(|it| it.id() == clean.id());
            if marks.is_empty() {
                cleaning::note_applied(&mut self.plan.cursor, table, clean);
            }
            stages.extend(marks);
            match is_independent {
                true => self.conveyor.after_commits(stages),
                false => self.push(stages),
            }
            if self.is_full() {
                return Err(Stop::Full);
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.conveyor.writes() >= self.context.settings.files_per_plan.get()
    }

    /// Copies the auxiliary files whose instant the replica has by now, if only as pending.
    async fn due_auxiliary(&mut self, compares: bool) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        if compares && self.auxiliary.is_none() {
            let (source, mirror) = (self.data.source(), &self.data.observed.mirror.reader);
            let diff = AuxiliaryDiff::find_if_any(source, mirror, self.context.depth).await?;
            self.auxiliary = Some(diff);
        }
        if let Some(diff) = &mut self.auxiliary {
            let due = diff.copies.extract_if(.., |(original, _)| {
                instant_of(&original.key).is_none_or(|time| !self.unreached.contains(time))
            });
            let copies = due.map(|(original, _)| Write::copy(&original));
            stages.add(Step::AuxiliaryFiles, copies);
        }
        Ok(stages)
    }

    /// What the source lacks may be an earlier table's, and no commit of the replica needs it.
    async fn remove_foreign_auxiliary(&mut self) -> Result<()> {
        let (source, mirror) = (self.data.source(), &self.data.observed.mirror.reader);
        let diff = AuxiliaryDiff::find(source, mirror, self.context.depth).await?;
        let mut stages = Vec::new();
        order::set_aside_and_remove(&mut stages, Step::RemoveSuperseded, &diff.lost);
        self.push(stages);
        self.auxiliary = Some(diff);
        Ok(())
    }

    /// Before the pending files of an undone instant go, as `BaseRollbackActionExecutor` does.
    fn remove_auxiliary(&mut self) {
        let mut stages = Vec::new();
        if let Some(diff) = &self.auxiliary {
            order::set_aside_and_remove(&mut stages, Step::RemoveUndoneFiles, &diff.undone);
            order::set_aside_and_remove(&mut stages, Step::RemoveSuperseded, &diff.superseded);
        }
        self.push(stages);
    }

    /// Archival comes last: every clean and rollback that it passes has been applied by then.
    async fn finish(&mut self, tables: &[&TableDiff]) -> Result<()> {
        self.plan.cursor.remove(instant_files::POSITION);
        if !tables.iter().any(|table| table.is_metadata_table()) {
            forget_metadata_table(&mut self.plan.cursor);
        }
        for table in tables {
            let (mut stages, diff) = (Vec::new(), &table.diff);
            stages.add(
                Step::RemoveSuperseded,
                replaced::before_archival(table).await?,
            );
            order::remove_archived(&mut stages, diff);
            order::prune_history(&mut stages, &diff.history);
            self.push(table.nest(stages));
            table.remember(&mut self.plan.cursor);
        }
        if tables.iter().all(|table| table.observed.is_complete()) {
            self.plan.next = Next::Done;
        }
        let last_commit = self.data.source_timeline().last_commit();
        self.plan.last_instant = last_commit.map(|it| it.id.time.clone());
        self.plan.progress = cleaning::source_run_progress(&self.plan.cursor);
        Ok(())
    }

    fn push(&mut self, stages: Vec<Stage>) {
        self.conveyor.alone(stages);
    }
}

/// The metadata table's pending files go first: Hudi 1.x trusts a deltacommit that is not pending in
/// the data table (`HoodieTableMetadataUtil.getValidInstantTimestamps`).
fn remove_undone_pending(
    data: &TableDiff,
    metadata: Option<&TableDiff>,
    is_due: impl Fn(&str) -> bool,
) -> Vec<Stage> {
    let stages_of = |table: &TableDiff| {
        let mut stages = Vec::new();
        order::remove_undone_pending(&mut stages, &table.diff, &is_due);
        table.nest(stages)
    };
    metadata
        .into_iter()
        .chain([data])
        .flat_map(stages_of)
        .collect()
}

fn properties_stages(current: Option<&Fetched>, wanted: Bytes) -> Vec<Stage> {
    let mut stages = Vec::new();
    indexes::put_properties(&mut stages, current, wanted);
    stages
}

/// Readers take a file that is older than every active write for committed
/// (`HoodieFileGroup.isFileSliceCommitted`).
fn is_pending_to_readers(table: &TableDiff, file: &InstantFile) -> bool {
    let mirror = table.observed.mirror.timeline();
    let mut older = mirror
        .completed()
        .take_while(|it| it.id.time < file.name.requested);
    table.undone_writes().next().is_none() && older.any(|it| it.id.action.is_write())
}

/// It saves no position, and touches no marker that a later clean could touch too.
fn only_deletes_data(stage: &Stage) -> bool {
    let deletes_data =
        |write: &Write| matches!(write, Write::Delete { key, .. } if !is_partition_marker(key));
    stage.cursor.is_none() && stage.writes.iter().all(deletes_data)
}
