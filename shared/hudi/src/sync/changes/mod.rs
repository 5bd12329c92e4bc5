//! Every difference between two timelines, each removal with its cause.

mod continuity;
mod removals;

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Problem, ProblemKind, Result};

use super::archives::Archives;
use super::explain::{HistorySearch, Undoing};
use super::lsm::{Lsm, read_live_manifest};
use super::{Pair, Seen, differs};
use crate::layout::PROPERTIES;
use crate::metadata::damaged;
use crate::timeline::{Action, InstantFile, State};

pub(crate) enum Verdict {
    Follow(Box<Changes>),
    /// Hudi 0.x deletes archived instants before their archive file is closed.
    AwaitArchive,
}

pub(crate) struct Changes {
    /// Source files that the mirror lacks or has with other bytes, in requested order.
    pub additions: Vec<InstantFile>,
    /// The mirror's earlier bytes of some additions.
    pub overwritten: Vec<InstantFile>,
    /// Rolled back, restored over, or withdrawn by Hudi without a record.
    pub undone: Vec<InstantFile>,
    /// In the source's history, oldest first.
    pub archived: Vec<InstantFile>,
    /// Archived by all appearances, but the history file cannot be read: these are kept too.
    pub presumed: Vec<InstantFile>,
    /// The same instants are now in another layout.
    pub moved: Vec<InstantFile>,
    pub archives: Archives,
    pub lsm: Lsm,
    pub undoings: Vec<Undoing>,
    /// The source's history, as far as it was read.
    pub search: HistorySearch,
    pub warnings: Vec<Problem>,
    /// What the source lost without a cause, for the message.
    lost: Vec<Object>,
    shares_lineage: bool,
}

impl Changes {
    /// `patient` allows [`Verdict::AwaitArchive`] in place of listing every archive.
    pub async fn find(pair: &Pair, hints: &BTreeSet<String>, patient: bool) -> Result<Verdict> {
        check_type(pair)?;
        let (archives, lsm) = futures::try_join!(Archives::find(pair, hints), Lsm::find(pair))?;
        let mut changes = Self {
            additions: Vec::new(),
            overwritten: Vec::new(),
            undone: Vec::new(),
            archived: Vec::new(),
            presumed: Vec::new(),
            moved: Vec::new(),
            archives,
            lsm,
            undoings: Vec::new(),
            search: HistorySearch::new(&pair.source.reader),
            warnings: source_warnings(pair),
            lost: Vec::new(),
            shares_lineage: false,
        };
        if !changes.gather_evidence(pair, patient).await? {
            return Ok(Verdict::AwaitArchive);
        }
        changes.sort_removals(pair);
        changes.check_history_is_kept(pair).await?;
        changes.check_history_is_this_tables(pair).await?;
        changes.judge(pair)?;
        changes.find_additions(pair).await?;
        for (key, damage) in &changes.search.damaged {
            changes
                .warnings
                .push(damaged(&pair.source.reader, key, damage));
        }
        Ok(Verdict::Follow(Box::new(changes)))
    }

    /// What to remember once these changes have landed.
    pub fn seen(&self, pair: &Pair) -> Seen {
        let source = &pair.source;
        Seen {
            layout: Some(source.layout().clone()),
            properties_etag: Some(source.file.fetched.object.etag.clone()),
            manifest_version: source.version(),
            timeline_digest: Some(source.listed.digest),
            archives: self.archives.seen,
        }
    }

    /// The source's history files as far as they are known; V1's come newest first.
    pub async fn history_keys(&mut self, pair: &Pair) -> Result<Vec<String>> {
        if pair.source.layout().is_v1() {
            return Ok(self.archives.source_keys.clone());
        }
        let manifest = match self.lsm.manifest.take() {
            Some(manifest) => manifest,
            None => read_live_manifest(pair).await?,
        };
        let keys = manifest.files.iter().map(|file| file.key.clone()).collect();
        self.lsm.manifest = Some(manifest);
        Ok(keys)
    }

    fn judge(&self, pair: &Pair) -> Result<()> {
        let Some(first) = self.lost.first() else {
            return Ok(());
        };
        let source = &pair.source;
        let is_another_table = !self.shares_lineage
            && source.timeline().completed().next().is_some()
            && !pair.keeps_its_properties();
        // A history that went back cannot be continued, so accepting it starts a generation too.
        if is_another_table || (pair.depth.is_resync() && self.lsm.fell) {
            return Err(recreated(
                pair,
                "it has no instant in common with the mirror",
            ));
        }
        if pair.depth.is_resync() {
            return Ok(());
        }
        let others = match self.lost.len() - 1 {
            0 => String::new(),
            more => format!(" with {more} more"),
        };
        Err(Problem::held(
            source.reader.url(&first.key),
            format!(
                "it vanished from the source{others}, and no archival, rollback or restore explains that"
            ),
            "The mirror keeps everything: copy what vanished back from it, or run `lakemirror resync` to accept the loss",
        ))
    }

    async fn find_additions(&mut self, pair: &Pair) -> Result<()> {
        let (source, mirror) = (&pair.source, &pair.mirror);
        for instant in source.timeline().iter() {
            let mirrored = mirror.timeline().get(&instant.id);
            for file in &instant.files {
                if let Some(copy) = mirrored.and_then(|it| it.file(&file.object.key)) {
                    if !differs(
                        (&source.reader, &file.object),
                        (&mirror.reader, &copy.object),
                        pair.depth,
                    )
                    .await?
                    {
                        continue;
                    }
                    self.overwritten.push(copy.clone());
                }
                self.additions.push(file.clone());
            }
        }
        Ok(())
    }
}

fn check_type(pair: &Pair) -> Result<()> {
    let now = &pair.source.properties().table_type;
    match pair.mirror.properties.as_ref().map(|own| &own.table_type) {
        Some(was) if was != now => Err(recreated(
            pair,
            &format!("its type changed from {was} to {now}"),
        )),
        _ => Ok(()),
    }
}

fn recreated(pair: &Pair, cause: &str) -> Problem {
    Problem::new(
        ProblemKind::Recreated,
        pair.source.reader.location(),
        format!("the source was re-created: {cause}"),
        "Run `lakemirror resync` to replace the replica, or `lakemirror promote` to keep it",
    )
}

fn source_warnings(pair: &Pair) -> Vec<Problem> {
    let source = &pair.source;
    let mut warnings = Vec::new();
    if source.file.is_backup() {
        warnings.push(Problem::invalid(
            source.reader.url(PROPERTIES),
            "it is missing or damaged, so hoodie.properties.backup was used",
            "If no writer is updating it now, copy the backup over it",
        ));
    }
    let empty = source.timeline().files().filter(|it| lacks_content(it));
    warnings.extend(empty.map(|file| damaged(&source.reader, &file.object.key, "it is empty")));
    warnings
}

/// It is empty, and Hudi would need to read it.
pub(crate) fn lacks_content(file: &InstantFile) -> bool {
    let is_plan = matches!(
        file.name.action,
        Action::Clean | Action::Rollback | Action::Restore | Action::Compaction
    );
    file.object.size == 0
        && (file.is_completed() || (is_plan && file.name.state == State::Requested))
}
