//! What the instants that completed during a scan did to the files that it has passed.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::location::join_key;
use lakemirror_engine::{Context, Object, Result, Stage, Transfer, Write};

use super::scan_state::Scan;
use super::table_diff::TableDiff;
use super::{cleaning, replaced};
use crate::step::{Step, Steps};
use crate::table::archive_search::ArchiveSearch;
use crate::table::data_file::{
    DataFile, FileGroup, PARTITION_MARKER, is_data_path, is_partition_marker,
};
use crate::table::files::InstantFiles;
use crate::table::layout::{HistoryFileName, archive_number, file_name};
use crate::table::metadata_table::Indexes;
use crate::table::partition;
use crate::table::timeline::{Action, Instant, InstantFile, is_initial};

/// A scan, and what happened since its baseline.
pub(super) struct CatchUp<'p> {
    pub table: &'p TableDiff,
    pub scan: Scan,
    pub command_logs: Vec<Transfer>,
    pub files: Vec<Transfer>,
    /// Base files that a later one of those instants has rewritten.
    pub superseded: Vec<Transfer>,
    pub markers: Vec<Object>,
    pub removals: Vec<Write>,
    /// The times of the replacecommits among those instants.
    pub replacing: Vec<String>,
}

impl<'p> CatchUp<'p> {
    /// `None` if only another scan can tell.
    pub async fn find(
        context: &Context<'_>,
        data: &TableDiff,
        table: &'p TableDiff,
        scan: Scan,
    ) -> Result<Option<Self>> {
        let completed = table
            .source_timeline()
            .files()
            .filter(|file| file.is_completed() && scan.baseline.precedes(file))
            .filter(|file| !table.source().withholds(file));
        let mut newer: Vec<&InstantFile> = completed.collect();
        newer.sort_by_key(|file| file.completion_order());
        let starts_over = |file: &&InstantFile| {
            let time = &file.name.requested;
            file.name.action == Action::Restore || is_initial(time) || scan.retried.contains(time)
        };
        // The scan saw a hole in the timeline, and an archival has closed it since.
        let saw_a_hole = scan.passed_over.as_ref().is_some_and(|time| {
            table.source_timeline().at(time).next().is_none()
                && table.source_timeline().is_committed(time)
        });
        if saw_a_hole || newer.iter().any(starts_over) || is_outrun(data, table, &scan).await? {
            return Ok(None);
        }
        let replacing = newer
            .iter()
            .filter(|it| it.name.action == Action::ReplaceCommit);
        let replacing = replacing.map(|it| it.name.requested.clone()).collect();
        let (mut all, mut removals) = (InstantFiles::default(), Vec::new());
        let most = context.settings.files_per_plan.get();
        for file in newer {
            let Some(effects) = InstantFiles::of(table.source(), file, 0..most)
                .await?
                .filter(|it| it.named <= most)
            else {
                return Ok(None);
            };
            removals.extend(replaced::removed_by_the_source(table, &effects.dropped()).await?);
            all.command_logs.extend(effects.command_logs);
            all.files.extend(effects.files);
            all.folders.extend(effects.folders);
            removals.extend(effects.deletes.into_iter().map(Write::delete));
            if file.name.action == Action::Clean {
                match cleaning::all_writes(context, table, file).await? {
                    Some(writes) => removals.extend(writes),
                    None => return Ok(None),
                }
            }
        }
        if scan.is_finished {
            removals.extend(replaced::before_archival(table).await?);
            match replaced::after_archival(table, &(&scan.replacing | &scan.replaced_before))
                .await?
            {
                Some(writes) => removals.extend(writes),
                None => return Ok(None),
            }
        }
        // The rest is yet to be listed.
        let is_passed = |key: &str| scan.is_finished || scan.after.as_deref() >= Some(key);
        removals.retain(|write| is_passed(write.key()));
        all.retain(is_passed);
        all.folders
            .retain(|folder| is_passed(&join_key(folder, PARTITION_MARKER)));
        // Markers of partitions that were dropped and written again come with the other markers.
        removals.retain(|write| matches!(write, Write::Delete { .. }));
        let removed: BTreeSet<&str> = removals.iter().map(Write::key).collect();
        let indexes = Indexes::of(data.source().properties());
        if table.is_metadata_table() {
            // The first commit to an index that is being built makes its marker.
            all.folders.extend(
                indexes
                    .inflight
                    .iter()
                    .filter(|it| is_data_path(it))
                    .cloned(),
            );
        }
        all.folders
            .retain(|it| !table.is_metadata_table() || indexes.covers(it));
        all.retain(|key| {
            !removed.contains(key) && (!table.is_metadata_table() || indexes.covers(key))
        });
        let superseded = take_superseded(&mut all.files);
        if all
            .copies()
            .any(|copy| context.missing.contains(&table.outer(&copy.key)))
        {
            return Ok(None);
        }
        let markers = partition::markers(&table.source().reader, &all.folders).await?;
        let is_new = |it: &Instant| !table.source_timeline().has_completed(&it.id);
        if replaced::may_have_dropped(table.source(), (&all.folders, &markers), is_new).await? {
            return Ok(None);
        }
        Ok(Some(Self {
            table,
            scan,
            markers,
            command_logs: all.command_logs,
            files: all.files,
            superseded,
            removals,
            replacing,
        }))
    }

    /// Applies it in the middle of the scan, which then goes by the source as it is now.
    pub fn keep_pace(self, data: &TableDiff, stages: &mut Vec<Stage>) -> Scan {
        let (table, mut scan) = (self.table, self.scan);
        let is_read = table.observed.mirror.is_table();
        let mut switch = Vec::new();
        let (mut now, mut withheld) = (self.files, self.command_logs);
        let markers = self.markers.iter().map(Transfer::from);
        // A marker that a stored list removes must come back after that.
        let removes_a_marker = self.removals.iter().any(|it| is_partition_marker(it.key()));
        match !is_read || scan.is_ordered || removes_a_marker {
            true => withheld.extend(markers),
            false => now.extend(markers),
        }
        stages.add(Step::DataFiles, now.into_iter().map(Write::Copy));
        let superseded = self.superseded.into_iter();
        stages.add(Step::SupersededFiles, superseded.map(Write::Copy));
        switch.add(Step::RemoveSuperseded, self.removals.iter().cloned());
        if is_read {
            stages.add(
                Step::PrefetchLogs,
                withheld.iter().cloned().map(Write::Stage),
            );
            switch.add(Step::InstallLogs, withheld.into_iter().map(Write::Unstage));
            let list = (!switch.is_empty()).then(|| scan.defer(table, switch));
            stages.add(Step::NoteRemovals, list);
            scan.note_retries(table, self.removals.iter().map(Write::key));
        } else {
            stages.extend(switch);
            stages.add(Step::DataFiles, withheld.into_iter().map(Write::Copy));
        }
        scan.replacing.extend(self.replacing);
        scan.move_baseline(data, table);
        scan
    }
}

fn take_superseded(files: &mut Vec<Transfer>) -> Vec<Transfer> {
    fn base(file: &Transfer) -> Option<DataFile<'_>> {
        DataFile::parse(&file.key).filter(|it| !it.is_log)
    }
    let mut newest = BTreeMap::<FileGroup, String>::new();
    for file in files.iter().filter_map(base) {
        let time = newest.entry(file.group()).or_default();
        *time = file.time.max(time).to_owned();
    }
    let is_older = |it: DataFile<'_>| it.time < newest[&it.group()].as_str();
    (files.extract_if(.., |file| base(file).is_some_and(is_older))).collect()
}

/// An instant that completed after the scan began may be archived already, unread.
async fn is_outrun(data: &TableDiff, table: &TableDiff, scan: &Scan) -> Result<bool> {
    let (baseline, source) = (&scan.baseline, table.source_timeline());
    if baseline.last_commit.as_ref().is_some_and(|time| {
        !source
            .at(time)
            .any(|it| it.id.action.is_write() && it.is_completed())
    }) {
        return Ok(true);
    }
    let is_still_pending =
        |time: &str| data.source_timeline().at(time).any(|it| !it.is_completed());
    let vanished = (baseline.pending.iter())
        .filter(|time| source.at(time).next().is_none() && !is_still_pending(time));
    let vanished: BTreeSet<&str> = vanished.map(String::as_str).collect();
    // Its V1 archive may not have appeared yet.
    if table.source().layout().is_v1() && vanished.iter().any(|time| source.is_committed(time)) {
        return Ok(true);
    }
    // Without a commit to go by, the scan could not tell which files count.
    if baseline.last_commit.is_none() {
        return Ok(source.last_commit().is_some());
    }
    has_archived_since(table, scan, &vanished).await
}

/// Whether history holds an instant that the `scan` has not followed, and that no listing
/// shows as completed. The mirror's history does not tell: a switch that broke off may have copied it.
async fn has_archived_since(
    table: &TableDiff,
    scan: &Scan,
    vanished: &BTreeSet<&str>,
) -> Result<bool> {
    let (source, baseline) = (table.source(), &scan.baseline);
    // The baseline's history was listed after its timeline, and may hold later instants.
    let may_have_grown = source.history_version() != baseline.manifest_version
        || table.diff.history.archives.seen != baseline.archives
        || (source.timeline().iter().next_back()).is_some_and(|it| it.id.time > baseline.newest);
    if !may_have_grown && vanished.is_empty() {
        return Ok(false);
    }
    let mut search = ArchiveSearch::new(&source.reader);
    let keys = search.keys_of(source).await?;
    let is_recent = |key: &&String| match HistoryFileName::parse(file_name(key)) {
        Some(name) => {
            name.newest > baseline.newest || baseline.pending.iter().any(|it| name.spans(it))
        }
        // The last archive may have grown.
        None => archive_number(file_name(key)) >= baseline.archives.map(|(last, _)| last),
    };
    let recent = keys.iter().filter(|key| may_have_grown && is_recent(key));
    search.read(&Vec::from_iter(recent.cloned())).await?;
    // History is read after the listing, which so can show an archived instant as pending.
    let is_unread =
        |time: &String| scan.is_behind(time) && !source.timeline().has_completed_at(time);
    if search.contents.archived.keys().any(is_unread) {
        return Ok(true);
    }
    // The baseline's own history may hold an instant that it has as pending.
    search.where_expected(&keys, vanished).await?;
    let is_archived = |time: &&str| search.contents.archived.contains_key(*time);
    Ok(vanished.iter().any(is_archived) || search.was_outrun(source).await?)
}
