//! The cleaner, which removes file slices that no retained commit reads.

use std::sync::Arc;

use super::{Clean, Writer};
use crate::hudi::encoding::metadata;
use crate::hudi::image::{DataFile, Effect, Entries, Partition};
use crate::hudi::names::{Kind, TableRole};

impl Writer {
    /// Finishes the planned clean, or plans one and perhaps leaves it for later.
    pub(super) fn clean(&mut self) -> Option<()> {
        if self.memory.clean.is_some() {
            return self.finish_clean();
        }
        let snapshots = &self.memory.snapshots;
        let retained = &snapshots[snapshots.len().saturating_sub(self.config.retained_commits)..];
        let saved = self.memory.savepoint.iter().flat_map(|it| &it.files);
        let read = retained.iter().flat_map(|(_, files)| files);
        let read: Vec<&Arc<DataFile>> = read.chain(saved).collect();
        let pending = self
            .memory
            .jobs
            .iter()
            .flat_map(|job| job.files.iter().chain(&job.strays));
        let needed: Vec<&Arc<DataFile>> = read.into_iter().chain(pending).collect();
        let current = self.current_files();
        let is_needed = |file: &Arc<DataFile>| {
            let same_slice = |it: &&Arc<DataFile>| it.group == file.group && it.slice == file.slice;
            let follows = |it: &Arc<DataFile>| it.group == file.group && it.slice <= file.slice;
            needed.iter().any(same_slice) || current.iter().any(follows)
        };
        let (kept, files): (Vec<_>, Vec<_>) =
            (self.source[TableRole::Data].files.values().cloned()).partition(is_needed);
        files.first()?;
        let retained = retained.first()?.0.stamp;

        let at_once = self.rng.percent(75);
        let mut dropped: Vec<Partition> = files.iter().map(|it| it.group.partition).collect();
        dropped.retain(|it| at_once && kept.iter().all(|file| file.group.partition != *it));
        dropped.sort_unstable();
        dropped.dedup();
        let instant = self.new_instant(Kind::Clean);
        let clean = Clean {
            instant,
            files,
            dropped,
            retained,
        };
        self.plan_clean(TableRole::Data, &clean);
        self.memory.clean = Some(clean);
        if at_once {
            self.finish_clean();
        }
        Some(())
    }

    pub(super) fn finish_clean(&mut self) -> Option<()> {
        let clean = self.memory.clean.take()?;
        self.run_clean(TableRole::Data, &clean);
        Some(())
    }

    pub(super) fn plan_clean(&mut self, table_role: TableRole, clean: &Clean) {
        self.doom(&clean.files);
        let plan = metadata::clean_plan(table_role, &clean.files, &clean.dropped);
        self.request_instant(table_role, clean.instant, Some(plan.clone()));
        self.start(table_role, clean.instant, Some(plan));
    }

    pub(super) fn run_clean(&mut self, table_role: TableRole, clean: &Clean) {
        self.delete_files(table_role, &clean.files);
        for partition in &clean.dropped {
            self.delete_under(&format!("{partition}/"));
        }
        let stamp = clean.instant.stamp;
        if table_role == TableRole::Data {
            let entries = Entries {
                removed: clean.files.iter().map(|file| file.serial).collect(),
                ..Entries::default()
            };
            self.tell_metadata_table(stamp, entries);
        }
        let content = metadata::clean(stamp, clean.retained, &clean.files, &clean.dropped);
        self.complete(table_role, clean.instant, content, Effect::default());
    }
}
