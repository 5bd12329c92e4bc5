//! Writes to the data table: upserts, compactions, clusterings and overwrites.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::{Job, PARTITIONS, Writer};
use crate::hudi::encoding::metadata;
use crate::hudi::image::{DataFile, Effect, Entries, Group, Meaning, Partition, Role};
use crate::hudi::names::{Instant, Kind, Layout, TableRole};

const CONCURRENT_JOBS: usize = 3;

impl Writer {
    pub(super) fn current_files(&self) -> &[Arc<DataFile>] {
        self.memory.snapshots.last().map_or(&[], |(_, files)| files)
    }

    /// Groups that no pending write holds. A planned compaction still lets logs in.
    fn free_groups(&self, for_logs: bool) -> Vec<Group> {
        let holds = |job: &Job, group: &Group| {
            job.groups.contains(group) && !(for_logs && job.instant.kind == Kind::Compaction)
        };
        let groups: BTreeSet<Group> = self.current_files().iter().map(|it| it.group).collect();
        let is_free = |group: &Group| !self.memory.jobs.iter().any(|job| holds(job, group));
        groups.into_iter().filter(is_free).collect()
    }

    fn new_group(&mut self, partition: Partition) -> Group {
        let id = self.next_serial();
        Group { id, partition }
    }

    fn has_room(&self) -> Option<()> {
        (self.memory.jobs.len() < CONCURRENT_JOBS).then_some(())
    }

    fn write_base(&mut self, job: &mut Job, group: Group) {
        let (stamp, none) = (job.instant.stamp, Entries::default);
        let base = self.put_file(TableRole::Data, group, stamp, Role::Base, none());
        job.files.push(base);
        if self.config.change_data && job.instant.kind <= Kind::Compaction {
            let changes = self.put_file(TableRole::Data, group, stamp, Role::Changes, none());
            job.files.push(changes);
        }
    }

    pub(super) fn commit(&mut self) -> Option<()> {
        self.begin_commit()?;
        self.finish_job(self.memory.jobs.len() - 1);
        Some(())
    }

    pub(super) fn begin_commit(&mut self) -> Option<()> {
        self.has_room()?;
        let instant = self.new_instant(match self.config.merge_on_read {
            true => Kind::DeltaCommit,
            false => Kind::Commit,
        });
        // A writer takes its time first, so the rollback that it starts has a later one.
        if self.rng.percent(50) {
            self.roll_back_failed();
        }
        let is_alone = self.is_idle();
        self.request_instant(TableRole::Data, instant, None);
        if is_alone && !self.initialise_metadata_table() {
            let compacts_late = self.layout(TableRole::Data) == Layout::V2 && self.rng.percent(25);
            compacts_late.then(|| self.compact_metadata_table());
        }
        self.start(TableRole::Data, instant, Some(metadata::workload(1)));
        if self.rng.percent(10) {
            let marker = format!(".hoodie/.temp/{}/MARKERS0", instant.stamp);
            self.put(TableRole::Data, marker, Bytes::new(), Meaning::Scratch);
        }
        let mut job = Job::new(instant, Vec::new(), Vec::new());
        let mut free = self.free_groups(true);
        self.rng.shuffle(&mut free);
        for _ in 0..self.rng.within(1..=2) {
            let existing = free.pop().filter(|_| self.rng.percent(75));
            let partition = self.rng.pick(&PARTITIONS);
            let group = existing.unwrap_or_else(|| self.new_group(partition));
            job.groups.push(group);
            if (existing.is_some() && self.config.merge_on_read) || self.config.log_only_groups {
                let entries = Entries::default();
                let log = self.put_file(TableRole::Data, group, instant.stamp, Role::Log, entries);
                job.files.push(log);
            } else {
                self.write_base(&mut job, group);
            }
        }
        if self.stressed.contains(&"task retries") {
            let (group, entries) = (self.new_group(job.groups[0].partition), Entries::default());
            job.strays.push(self.put_file(
                TableRole::Data,
                group,
                instant.stamp,
                Role::Base,
                entries,
            ));
        }
        self.memory.jobs.push(job);
        Some(())
    }

    pub(super) fn begin_compaction(&mut self) -> Option<()> {
        self.has_room()?;
        let files = self.current_files();
        let has_log = |group: &Group| {
            let mut logs = files.iter().filter(|file| file.role == Role::Log);
            logs.any(|log| log.group == *group)
        };
        let groups: Vec<Group> = self
            .free_groups(false)
            .into_iter()
            .filter(has_log)
            .collect();
        let inputs = files.iter().filter(|file| groups.contains(&file.group));
        let inputs: Vec<_> = inputs.cloned().collect();
        groups.first()?;
        let instant = self.new_instant(Kind::Compaction);
        let plan = metadata::compaction_plan(&inputs);
        self.schedule(Job::new(instant, groups, Vec::new()), plan)
    }

    pub(super) fn begin_clustering(&mut self) -> Option<()> {
        self.begin_replacement(Kind::Clustering)
    }

    pub(super) fn overwrite_partition(&mut self) -> Option<()> {
        self.begin_replacement(Kind::Overwrite)
    }

    fn begin_replacement(&mut self, kind: Kind) -> Option<()> {
        self.has_room()?;
        let partition = self.rng.pick(&PARTITIONS);
        let mut groups = self.free_groups(false);
        groups.retain(|group| group.partition == partition);
        groups.first()?;
        let job = Job::new(self.new_instant(kind), groups.clone(), groups);
        self.schedule(job, metadata::replace_plan(kind))
    }

    fn schedule(&mut self, job: Job, plan: metadata::Content) -> Option<()> {
        self.request_instant(TableRole::Data, job.instant, Some(plan));
        self.memory.jobs.push(job);
        if self.rng.percent(50) {
            self.finish_job(self.memory.jobs.len() - 1);
        }
        Some(())
    }

    fn pick_job(&mut self, fits: impl Fn(&Job) -> bool) -> Option<usize> {
        let jobs = &self.memory.jobs;
        let fitting: Vec<usize> = (0..jobs.len()).filter(|&it| fits(&jobs[it])).collect();
        (!fitting.is_empty()).then(|| self.rng.pick(&fitting))
    }

    /// In any order, and sometimes all at once, which tears a paged listing most easily.
    pub(super) fn finish_any_job(&mut self) -> Option<()> {
        let job = self.pick_job(|job| !job.failed)?;
        self.finish_job(job);
        if self.rng.percent(50) {
            self.finish_any_job();
        }
        Some(())
    }

    pub(super) fn finish_job(&mut self, index: usize) {
        let mut job = self.memory.jobs.remove(index);
        let Instant { stamp, kind } = job.instant;
        if kind >= Kind::Compaction {
            self.start(TableRole::Data, job.instant, None);
            let outputs = match kind {
                Kind::Compaction => job.groups.clone(),
                // An overwrite with no output drops the partition.
                Kind::Overwrite if self.rng.percent(50) => Vec::new(),
                _ => vec![self.new_group(job.groups[0].partition)],
            };
            for group in outputs {
                self.write_base(&mut job, group);
            }
        } else if self.rng.percent(5) {
            self.start(TableRole::Data, job.instant, Some(metadata::workload(2)));
        }
        self.doom(&job.strays);
        self.delete_files(TableRole::Data, &job.strays);
        self.tell_metadata_table(stamp, job.entries());
        let content = metadata::commit(kind, &job.files, &job.replaced);
        let replaced = job.replaced.iter().map(|group| (*group, stamp));
        self.record.replaced.extend(replaced);
        let dropped = job.replaced.first().filter(|_| job.files.is_empty());
        let dropped = dropped.map(|group| group.partition);
        let effect = Effect {
            replaced: job.replaced,
            ..Effect::default()
        };
        self.complete(TableRole::Data, job.instant, content, effect);
        let files = self.note_reading();
        self.memory.snapshots.push((job.instant, files));
        self.delete(&format!(".hoodie/.temp/{stamp}/MARKERS0"));
        if let Some(partition) = dropped.filter(|_| self.config.removes_folders) {
            self.remove_folder(partition);
        }
    }

    /// Only while nothing else is under way, and every file group in it is replaced.
    fn remove_folder(&mut self, partition: Partition) {
        let is_inside = |file: &&Arc<DataFile>| file.group.partition == partition;
        let is_read = self.current_files().iter().any(|file| is_inside(&file));
        if self.is_idle() && self.memory.savepoint.is_none() && !is_read {
            let files = self.source[TableRole::Data].files.values();
            let files: Vec<_> = files.filter(is_inside).cloned().collect();
            self.doom(&files);
            self.record
                .unnamed
                .extend(files.iter().map(|file| file.serial));
            self.delete_under(&format!("{partition}/"));
        }
    }

    /// A writer dies, before or after its commit to the metadata table.
    pub(super) fn fail_job(&mut self) -> Option<()> {
        let is_upsert = |job: &Job| job.instant.kind < Kind::Compaction && !job.failed;
        let index = match self.pick_job(is_upsert) {
            Some(index) => index,
            None => self.begin_commit().map(|()| self.memory.jobs.len() - 1)?,
        };
        let job = &mut self.memory.jobs[index];
        job.failed = true;
        let (stamp, entries) = (job.instant.stamp, job.entries());
        if self.rng.percent(50) {
            self.tell_metadata_table(stamp, entries);
        }
        Some(())
    }

    /// Nothing is pending on the data table.
    pub(super) fn is_idle(&self) -> bool {
        self.source[TableRole::Data].pending().next().is_none()
    }

    /// Ends everything that is pending.
    pub(super) fn drain(&mut self) {
        while self.roll_back_failed().or_else(|| self.finish_any_job()) == Some(()) {}
        self.finish_clean();
        self.finish_indexing();
    }
}

impl Job {
    fn new(instant: Instant, groups: Vec<Group>, replaced: Vec<Group>) -> Self {
        Self {
            instant,
            groups,
            replaced,
            files: Vec::new(),
            strays: Vec::new(),
            failed: false,
        }
    }

    fn entries(&self) -> Entries {
        Entries {
            added: self.files.clone(),
            removed: Vec::new(),
            commits: vec![self.instant.stamp],
        }
    }
}
