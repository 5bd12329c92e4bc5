//! The second half of a rebuild: what completed during the scan, then the new timeline at once.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Condition, Context, Next, Object, Plan, Result, Stage, Transfer, Write};

use super::effects::Effects;
use super::indexes::{self, Indexes};
use super::part::Part;
use super::scan::Scan;
use super::side_files::{SideFiles, markers};
use super::{cleaning, metadata_table};
use crate::data_file::is_data_path;
use crate::layout::{HistoryFileName, METADATA_TABLE, PROPERTIES, archive_number, file_name};
use crate::sync::HistorySearch;
use crate::sync::stages::{Bring, copy_pending, delete, remove_pending};
use crate::timeline::{Action, Instant, InstantFile, is_initial};

/// A finished scan, and what the instants that completed since did to files.
pub(super) struct CatchUp<'p> {
    part: &'p Part,
    scan: Scan,
    command_logs: Vec<Transfer>,
    files: Vec<Transfer>,
    markers: Vec<Object>,
    removals: Vec<Write>,
}

impl<'p> CatchUp<'p> {
    /// `None` if only another scan can tell.
    pub async fn find(
        context: &Context<'_>,
        data: &Part,
        part: &'p Part,
        scan: Scan,
    ) -> Result<Option<Self>> {
        let completed = part
            .source()
            .files()
            .filter(|file| file.is_completed() && scan.baseline.precedes(file));
        let mut newer: Vec<&InstantFile> = completed.collect();
        newer.sort_by_key(|file| file.completion_order());
        let starts_over = |file: &&InstantFile| {
            let time = &file.name.requested;
            file.name.action == Action::Restore || is_initial(time) || scan.retried.contains(time)
        };
        // The scan saw a hole in the timeline, and an archival has closed it since.
        let saw_a_hole = scan.passed_over.as_ref().is_some_and(|time| {
            part.source().at(time).next().is_none() && part.source().is_committed(time)
        });
        if saw_a_hole || newer.iter().any(starts_over) || is_outrun(data, part, &scan).await? {
            return Ok(None);
        }
        let (mut all, mut removals) = (Effects::default(), Vec::new());
        let most = context.settings.files_per_plan.get();
        for file in newer {
            let Some(effects) = Effects::of(part, file, 0..most)
                .await?
                .filter(|it| it.named <= most)
            else {
                return Ok(None);
            };
            all.command_logs.extend(effects.command_logs);
            all.files.extend(effects.files);
            all.folders.extend(effects.folders);
            removals.extend(effects.deletes.into_iter().map(Write::delete));
            if file.name.action == Action::Clean {
                match cleaning::all_writes(context, part, file).await? {
                    Some(writes) => removals.extend(writes),
                    None => return Ok(None),
                }
            }
        }
        // Markers of partitions that were dropped and written again come with the other markers.
        removals.retain(|write| matches!(write, Write::Delete { .. }));
        let removed: BTreeSet<&str> = removals.iter().map(Write::key).collect();
        let indexes = Indexes::of(data.pair.source.properties());
        if part.is_metadata_table() {
            // The first commit to an index that is being built makes its marker.
            all.folders.extend(
                indexes
                    .inflight
                    .iter()
                    .filter(|it| is_data_path(it))
                    .cloned(),
            );
        }
        all.retain(|key| {
            !removed.contains(key) && (!part.is_metadata_table() || indexes.covers(key))
        });
        if all
            .copies()
            .any(|copy| context.missing.contains(&part.outer(&copy.key)))
        {
            return Ok(None);
        }
        Ok(Some(Self {
            part,
            scan,
            markers: markers(&part.pair.source.reader, &all.folders).await?,
            command_logs: all.command_logs,
            files: all.files,
            removals,
        }))
    }

    /// What readers of the old snapshot cannot see.
    fn prepare(&self) -> Vec<Stage> {
        let mut stages = Vec::new();
        stages.together("data files", self.files.iter().cloned().map(Write::Copy));
        self.part.changes.set_aside(&mut stages);
        self.part.nest(stages)
    }

    /// Everything but the properties. Nothing reads this part meanwhile.
    fn replace_timeline(&self, side: &SideFiles, is_staged: bool) -> Vec<Stage> {
        let (changes, mut stages) = (&self.part.changes, Vec::new());
        let (bring, bring_log): (Bring, fn(Transfer) -> Write) = match is_staged {
            true => (|object| Write::Unstage(object.into()), Write::Unstage),
            false => (Write::copy, Write::Copy),
        };
        // They may cancel a commit of the old snapshot.
        stages.together(
            "rollback logs",
            self.command_logs.iter().cloned().map(bring_log),
        );
        changes.remove_undone_completions(&mut stages);
        let deferred = self
            .scan
            .deferred_names(self.part)
            .into_iter()
            .map(|name| Write::RunDeferred { name });
        stages.one_by_one("remove files that the source dropped", deferred);
        stages.together(
            "remove files that the source dropped",
            self.removals.iter().cloned(),
        );
        stages.together(
            "remove files that the source dropped",
            side.gone.iter().map(|it| Write::delete(&it.key)),
        );
        remove_pending(&mut stages, &changes.undone);
        stages.together("partition markers", self.markers.iter().map(bring));
        stages.together(
            "schemas and index definitions",
            side.copies.iter().map(bring),
        );
        // Hudi cannot open a table whose timeline folder is missing, however empty it is.
        let layout = self.part.pair.source.layout();
        let is_bare = !layout.is_v1() && self.part.source().iter().next().is_none();
        stages.together(
            "timeline folder",
            is_bare.then(|| Write::folder(layout.instants_folder())),
        );
        changes.copy_history(&mut stages, bring);
        let (plans, markers): (Vec<_>, Vec<_>) = changes
            .additions
            .iter()
            .partition(|file| super::part::is_runnable_plan(file));
        copy_pending(&mut stages, markers, bring);
        changes.publish(&mut stages, &self.part.pair, false, bring);
        copy_pending(&mut stages, plans, bring);
        changes.remove_archived(&mut stages);
        stages.together("remove the former layout", changes.moved.iter().map(delete));
        changes.prune_history(&mut stages);
        self.part.nest(stages)
    }
}

/// An instant that completed after the scan began may be archived already, unread.
async fn is_outrun(data: &Part, part: &Part, scan: &Scan) -> Result<bool> {
    let (baseline, source) = (&scan.baseline, part.source());
    if baseline.last_commit.as_ref().is_some_and(|time| {
        !source
            .at(time)
            .any(|it| it.id.action.is_write() && it.is_completed())
    }) {
        return Ok(true);
    }
    let is_still_pending = |time: &str| data.source().at(time).any(|it| !it.is_completed());
    let vanished = (baseline.pending.iter())
        .filter(|time| source.at(time).next().is_none() && !is_still_pending(time));
    let vanished: BTreeSet<&str> = vanished.map(String::as_str).collect();
    // Its V1 archive may not have appeared yet.
    if part.pair.source.layout().is_v1() && vanished.iter().any(|time| source.is_committed(time)) {
        return Ok(true);
    }
    let mut search = HistorySearch::new(&part.pair.source.reader);
    let mut keys = part.new_history();
    let is_recent = |key: &String| match HistoryFileName::parse(file_name(key)) {
        Some(_) if part.pair.source.version() == baseline.manifest_version => false,
        Some(name) => name.newest > baseline.newest || vanished.iter().any(|time| name.spans(time)),
        // The last archive may have grown.
        None => {
            part.changes.archives.seen != baseline.archives
                && archive_number(file_name(key)) >= baseline.archives.map(|(last, _)| last)
        }
    };
    keys.retain(is_recent);
    search.read(&keys).await?;
    let is_unread = |time: &String| {
        (*time > baseline.newest || vanished.contains(time.as_str()))
            && !source.at(time).any(Instant::is_completed)
    };
    // Without a commit to go by, the scan could not tell which files count.
    let was_empty = baseline.last_commit.is_none() && source.last_commit().is_some();
    Ok(was_empty
        || (baseline.last_commit.is_some() && search.contents.archived.keys().any(is_unread)))
}

/// `scanned` holds the data table, the metadata table, or both in that order.
pub(super) async fn plan(
    context: &Context<'_>,
    data: &Part,
    scanned: &[CatchUp<'_>],
) -> Result<Plan> {
    let mut plan = super::idle(context, Next::Done);
    let metadata = scanned
        .iter()
        .map(|it| it.part)
        .find(|part| part.is_metadata_table());
    let with_data = scanned.iter().any(|it| !it.part.is_metadata_table());
    // A table that readers use is withdrawn by a plan that can be finished without the source.
    let withdraws = with_data && data.pair.mirror.is_live();
    let mut switch = Vec::new();
    for catch_up in scanned {
        let part = catch_up.part;
        let side = match part.is_metadata_table() {
            true => SideFiles::default(),
            false => SideFiles::compare(&part.pair, true).await?,
        };
        plan.stages.extend(catch_up.prepare());
        switch.extend(catch_up.replace_timeline(&side, withdraws));
        part.remember(&mut plan.cursor);
        if part.pair.source.cut.iter().next().is_some()
            && !(context.adopting || context.depth.is_resync())
        {
            plan.next = Next::More;
        }
    }
    match metadata {
        Some(part) => {
            let bytes = part.pair.source.file.fetched.bytes.clone();
            switch.extend(put_properties(&mut plan.stages, part, bytes));
        }
        None => plan.cursor.remove(metadata_table::SEEN),
    }
    let properties = indexes::wanted_properties(data, metadata.is_some())?;
    switch.extend(put_properties(&mut plan.stages, data, properties));
    if withdraws {
        let staged =
            switch
                .iter()
                .flat_map(|stage| &stage.writes)
                .filter_map(|write| match write {
                    Write::Unstage(from) => Some(Write::Stage(from.clone())),
                    _ => None,
                });
        plan.stages.together("stage the new timeline", staged);
        plan.redo
            .together("withdraw the properties", [Write::delete(PROPERTIES)]);
        plan.redo.extend(switch.into_iter().map(repeatable));
    } else {
        plan.stages.extend(switch);
    }
    Scan::forget(&mut plan.cursor, data.root);
    Scan::forget(&mut plan.cursor, METADATA_TABLE);
    plan.last_instant = data
        .source()
        .last_commit()
        .map(|instant| instant.id.time.clone());
    plan.backfill = true;
    Ok(plan)
}

/// Sets the earlier bytes aside in `prepare`, and returns the put.
fn put_properties(prepare: &mut Vec<Stage>, part: &Part, bytes: Bytes) -> Vec<Stage> {
    let current = part.pair.mirror.file.as_ref();
    let (mut aside, mut put) = (Vec::new(), Vec::new());
    aside.together(
        "set aside",
        current
            .filter(|it| it.bytes != bytes)
            .map(|it| Write::set_aside(&it.object)),
    );
    put.together(
        "properties",
        [Write::replace(
            PROPERTIES,
            bytes,
            current.map(|it| &it.object),
        )],
    );
    prepare.extend(part.nest(aside));
    part.nest(put)
}

/// A redo plan may run twice, and its second run finds the first one's writes.
fn repeatable(mut stage: Stage) -> Stage {
    for write in &mut stage.writes {
        match write {
            Write::Put { condition, .. } => *condition = Condition::Always,
            Write::Delete { if_match, .. } => *if_match = None,
            _ => {}
        }
    }
    stage
}
