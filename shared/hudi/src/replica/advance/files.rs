//! The files that come before one completed instant, a plan's worth at a time.

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Stage, Write};
use serde::{Deserialize, Serialize};

use super::{Advance, POSITION, Stop};
use crate::data_file::logical_partition;
use crate::layout::file_name;
use crate::replica::effects::Effects;
use crate::replica::indexes::Indexes;
use crate::replica::part::Part;
use crate::replica::side_files::lacking_markers;
use crate::timeline::{Action, InstantFile, InstantName, State, is_initial};

/// A large commit saves its position after this many files.
const FILES_PER_STAGE: usize = 2000;

/// How many of one commit's files have been copied.
#[derive(Serialize, Deserialize)]
struct Position {
    instant: String,
    etag: String,
    copied: usize,
}

impl Advance<'_> {
    /// Returns the files that the instant deleted.
    pub(super) async fn copy_files(
        &mut self,
        part: &Part,
        file: &InstantFile,
    ) -> Result<Vec<String>, Stop> {
        let instant = part.outer(&file.object.key);
        let position = self.context.cursor.get::<Position>(POSITION);
        let start = position
            .filter(|it| it.instant == instant && it.etag == file.object.etag)
            .map_or(0, |it| it.copied);
        // The metadata table's commits are small, and one position serves both timelines.
        let end = match part.is_metadata_table() {
            true => usize::MAX,
            false => start.saturating_add(self.context.settings.files_per_plan.get()),
        };
        let mut effects = Effects::of(part, file, start..end)
            .await?
            .ok_or(Stop::Stuck(part.root))?;
        if part.is_metadata_table() {
            let offered = Indexes::kept(self.data).available;
            effects.retain(|key| offered.contains(logical_partition(key)));
            // An index was dropped and built again between two passes.
            if self.builds_an_index(file) && !effects.files.is_empty() {
                return Err(Stop::Stuck(part.root));
            }
        }
        if effects
            .copies()
            .any(|copy| self.context.missing.contains(&part.outer(&copy.key)))
        {
            return Err(Stop::Stuck(part.root));
        }
        let markers = lacking_markers(&part.pair, &effects.folders).await?;
        let is_plain = matches!(
            file.name.action,
            Action::Commit | Action::DeltaCommit | Action::Clean
        );
        if !part.is_metadata_table()
            && (effects.has_schema_history || !markers.is_empty() || !is_plain)
        {
            self.copy_side_files().await?;
        }
        let mut stages = Vec::new();
        stages.together("partition markers", markers.iter().map(Write::copy));
        stages.together(
            "rollback logs",
            effects.command_logs.into_iter().map(Write::Copy),
        );
        let is_large =
            !part.is_metadata_table() && (effects.named > FILES_PER_STAGE || effects.named > end);
        let mut copied = start;
        for files in effects.files.chunks(FILES_PER_STAGE) {
            stages.together("data files", files.iter().cloned().map(Write::Copy));
            copied += files.len();
            if let Some(stage) = stages.last_mut().filter(|_| is_large) {
                let (instant, etag) = (instant.clone(), file.object.etag.clone());
                self.plan.cursor.set(
                    POSITION,
                    Position {
                        instant,
                        etag,
                        copied,
                    },
                );
                stage.cursor = Some(self.plan.cursor.clone());
            }
        }
        self.push_beside_inflight_files(part.nest(stages));
        if effects.named > end {
            self.plan.progress = Some(format!(
                "commit {}: {start} of {} files",
                file.name.requested, effects.named
            ));
            return Err(Stop::Full);
        }
        Ok(effects.deletes)
    }

    fn builds_an_index(&self, delta: &InstantFile) -> bool {
        let time = &delta.name.requested;
        // Version 6 appends three digits to the indexer's time.
        let mut indexers = self
            .data
            .source()
            .iter()
            .filter(|it| it.id.action == Action::Indexing);
        delta.name.action == Action::DeltaCommit
            && (is_initial(time) || indexers.any(|it| time.starts_with(&it.id.time)))
    }

    /// A requested file already makes its instant pending, so files need not wait for more.
    fn push_beside_inflight_files(&mut self, mut stages: Vec<Stage>) {
        let is_inflight = |write: &Write| {
            let name = InstantName::parse(file_name(write.key()));
            matches!(write, Write::Copy(_)) && name.is_some_and(|it| it.state == State::Inflight)
        };
        if let Some(first) = stages.first_mut()
            && let Some(mut inflight) =
                (self.plan.stages).pop_if(|it| it.writes.iter().all(is_inflight))
        {
            self.writes -= inflight.writes.len();
            first.purpose.push_str(" and inflight files");
            first.writes.append(&mut inflight.writes);
        }
        self.push(stages);
    }
}
