//! Files that the source lacks though a commit names them or the replica has them.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::location::join_key;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Context, Object, Problem, Reader, Result};

use super::effects::check_inside;
use super::indexes::Indexes;
use super::part::Part;
use super::range::Range;
use super::scan::is_failback;
use crate::data_file::{
    DataFile, FileGroup, PARTITION_MARKER, is_data_path, is_partition_marker, is_scratch,
    logical_partition, split_folder,
};
use crate::history::replaced_groups;
use crate::metadata::commit::Fact;
use crate::metadata::read_commit;
use crate::timeline::{Instant, InstantFile};

/// For one range of a scan.
#[derive(Default)]
pub(super) struct Losses {
    /// What active commits name and the source has.
    pub named: BTreeSet<String>,
    pub to_remove: Vec<String>,
    /// Removed without a cause, on the operator's word.
    pub to_keep: Vec<Object>,
    pub warnings: Vec<Problem>,
}

/// Finds why a file may be gone.
struct Causes<'a> {
    part: &'a Part,
    replaced: BTreeSet<FileGroup>,
    has_older_replacements: bool,
    /// The newest committed base file of each group, as far as known.
    newest: BTreeMap<FileGroup, String>,
    listed: BTreeSet<FileGroup>,
}

impl Losses {
    /// Holds the table for a loss that no clean or rollback could have caused.
    pub async fn find(
        context: &Context<'_>,
        part: &Part,
        range: &Range,
        indexes: Option<&Indexes>,
    ) -> Result<Self> {
        let mut losses = Self::default();
        let mut causes = Causes {
            part,
            replaced: BTreeSet::new(),
            has_older_replacements: false,
            newest: BTreeMap::new(),
            listed: BTreeSet::new(),
        };
        let commits = part
            .source()
            .iter()
            .filter(|it| it.id.action.is_write())
            .filter_map(Instant::completed);
        let commits: Vec<&InstantFile> = commits.collect();
        let reads: Vec<_> = commits
            .iter()
            .map(|commit| named_by(part, commit, range))
            .collect();
        let mut absent = Vec::new();
        for (commit, (keys, replaced)) in commits.iter().zip(read_all(reads).await?) {
            causes.replaced.extend(replaced);
            for key in keys {
                if range.source.contains_key(&key) {
                    losses.named.insert(key);
                } else if indexes.is_none_or(|indexes| indexes.covers(&key)) {
                    absent.push((*commit, key));
                }
            }
        }
        let extra: Vec<&Object> = range
            .mirror
            .values()
            .filter(|it| !range.source.contains_key(&it.key))
            .collect();
        if !(absent.is_empty() && extra.is_empty()) {
            range.source.keys().for_each(|key| causes.note(key));
        }
        for (commit, key) in absent {
            losses
                .judge_absent(context, &mut causes, commit, &key)
                .await?;
        }
        for copy in extra {
            losses.judge_extra(context, &mut causes, copy).await?;
        }
        Ok(losses)
    }

    async fn judge_absent(
        &mut self,
        context: &Context<'_>,
        causes: &mut Causes<'_>,
        commit: &InstantFile,
        key: &str,
    ) -> Result<()> {
        let source = &causes.part.pair.source.reader;
        let file = DataFile::parse(key);
        if let Some(file) = &file
            && (causes.is_superseded(file).await? || causes.predates_its_index(commit, key).await?)
        {
            return Ok(());
        }
        let cause = format!(
            "commit {} names this file, which the source lacks",
            commit.name.requested
        );
        if file.is_some_and(|file| causes.has_twin(&file)) {
            let cause = format!(
                "{cause}; another attempt's file with the same id and time is mirrored instead"
            );
            self.warnings.push(Problem::invalid(
                source.url(key),
                cause,
                "Check the source, whose metadata table may be wrong too",
            ));
        } else if context.depth.is_resync() && !causes.part.is_metadata_table() {
            self.warnings.push(Problem::invalid(
                source.url(key),
                cause,
                "The replica lacks its rows too; repair the source",
            ));
        } else {
            let remedy = "Put the file back, from the replica if it has it, or run `lakemirror resync` to mirror the table without it";
            return Err(Problem::held(source.url(key), cause, remedy));
        }
        Ok(())
    }

    async fn judge_extra(
        &mut self,
        context: &Context<'_>,
        causes: &mut Causes<'_>,
        copy: &Object,
    ) -> Result<()> {
        let (part, key) = (causes.part, &copy.key);
        let is_served = part.pair.mirror.is_live() && !part.is_metadata_table();
        let has_cause = match DataFile::parse(key) {
            None if !is_partition_marker(key) => {
                // Hudi did not write it, so only an operator's word removes it.
                if !context.depth.is_resync() || is_scratch(split_folder(key).1) {
                    return Ok(());
                }
                false
            }
            None if is_served
                && !is_empty(&part.pair.source.reader, split_folder(key).0).await? =>
            {
                return Ok(());
            }
            None => true,
            Some(_) if part.is_metadata_table() => true,
            Some(_) if !is_served => !context.adopting,
            // In a failback they may be all that is left of a commit.
            Some(_) if is_failback(context) => false,
            Some(file) => {
                causes.is_undone(&file)
                    || causes.is_superseded(&file).await?
                    || causes.has_twin(&file)
            }
        };
        if !has_cause && !context.adopting && !context.depth.is_resync() {
            return Err(Problem::held(
                part.pair.source.reader.url(key),
                "this data file vanished from the source, and no clean or rollback explains that",
                "The replica keeps it: copy it back from there, or run `lakemirror resync` to accept the loss",
            ));
        }
        self.to_keep.extend((!has_cause).then(|| copy.clone()));
        self.to_remove.push(key.clone());
        Ok(())
    }
}

/// The files in `range` that a commit names, and all groups that it replaced.
async fn named_by(
    part: &Part,
    commit: &InstantFile,
    range: &Range,
) -> Result<(Vec<String>, Vec<FileGroup>)> {
    let (mut keys, mut replaced) = (Vec::new(), Vec::new());
    // The listing stands in for a commit that cannot be read.
    let _ = read_commit(
        &part.pair.source.reader,
        &commit.object.key,
        |fact| match fact {
            Fact::Wrote(written) if range.spans(&written.path) || !is_data_path(&written.path) => {
                keys.push(written.path)
            }
            Fact::Replaced(group) => replaced.push(group),
            Fact::Wrote(_) | Fact::HasSchemaHistory => {}
        },
    )
    .await?;
    check_inside(part, &commit.object.key, keys.iter().map(String::as_str))?;
    Ok((keys, replaced))
}

async fn is_empty(table: &Reader, folder: &str) -> Result<bool> {
    let request = ListRequest::delimited(if folder.is_empty() {
        String::new()
    } else {
        format!("{folder}/")
    });
    Ok(table
        .page(&request)
        .await?
        .objects
        .iter()
        .all(|object| DataFile::parse(&object.key).is_none()))
}

impl Causes<'_> {
    fn note(&mut self, key: &str) {
        if let Some(base) =
            DataFile::parse(key).filter(|file| !file.is_log && self.part.wants(file))
        {
            let newest = self.newest.entry(base.group()).or_default();
            if newest.as_str() < base.time {
                base.time.clone_into(newest);
            }
        }
    }

    /// Its instant was taken back, or the replica never showed it.
    fn is_undone(&self, file: &DataFile<'_>) -> bool {
        let part = self.part;
        !part.wants(file)
            || !part.counts_as_committed(part.pair.mirror.timeline(), file)
            || part
                .changes
                .undone
                .iter()
                .any(|undone| undone.name.requested == file.time && undone.name.action.is_write())
    }

    /// After [`Causes::is_superseded`]: a retried task wrote the same base file under another token.
    fn has_twin(&self, file: &DataFile<'_>) -> bool {
        !file.is_log
            && self
                .newest
                .get(&file.group())
                .is_some_and(|newest| newest == file.time)
    }

    /// A cleaner may take it: its group has a newer base file, or was replaced.
    async fn is_superseded(&mut self, file: &DataFile<'_>) -> Result<bool> {
        if !self.knows_superseded(file) && self.listed.insert(file.group()) {
            // The newer file may lie outside the range.
            let prefix = join_key(file.folder, &format!("{}_", file.file_id));
            for object in self.part.pair.source.reader.objects(&prefix).await? {
                self.note(&object.key);
            }
        }
        if !self.knows_superseded(file)
            && !std::mem::replace(&mut self.has_older_replacements, true)
        {
            self.read_older_replacements().await?;
        }
        Ok(self.knows_superseded(file))
    }

    fn knows_superseded(&self, file: &DataFile<'_>) -> bool {
        let group = file.group();
        self.replaced.contains(&group)
            || self
                .newest
                .get(&group)
                .is_some_and(|newest| file.time < newest.as_str())
    }

    /// Replacecommits that the source has archived since the replica last advanced.
    async fn read_older_replacements(&mut self) -> Result<()> {
        let pair = &self.part.pair;
        if pair.mirror.is_live() {
            for key in self.part.new_history() {
                self.replaced
                    .extend(replaced_groups(&pair.source.reader, &key).await?);
            }
        }
        Ok(())
    }

    /// The commit wrote to an index that was dropped and built again since.
    async fn predates_its_index(&self, commit: &InstantFile, key: &str) -> Result<bool> {
        if !self.part.is_metadata_table() {
            return Ok(false);
        }
        let markers = self
            .part
            .pair
            .source
            .reader
            .objects(&join_key(logical_partition(key), PARTITION_MARKER))
            .await?;
        Ok(logical_partition(key) != "files"
            && markers
                .iter()
                .all(|marker| marker.modified >= commit.object.modified))
    }
}
