//! The two active timelines.

use std::collections::BTreeSet;

use lakemirror_engine::verification::Fault::{Differing, Extra, Missing};
use lakemirror_engine::verification::Verdict;
use lakemirror_engine::verification::Verdict::{Lag, MirrorDamage, Note, SourceDamage};
use lakemirror_engine::{Depth, Object, ProblemKind, Result, Scope};

use super::comparison::{Comparison, NOT_YET, by_age};
use crate::diff::{Observation, TimelineCursor, TimelineDiff};
use crate::table::data_file::is_data_path;
use crate::table::instant::commit::Fact;
use crate::table::instant::{read_commit, walk_file};
use crate::table::layout::PROPERTIES;
use crate::table::metadata_table::Indexes;
use crate::table::state::TableState;
use crate::table::timeline::{Action, Instant, InstantFile, State};

impl Comparison<'_> {
    /// Asks whether what the source lacks has a cause. False for a re-created source.
    pub(super) async fn extra_instants(&mut self) -> Result<bool> {
        let (source, mirror) = (self.source, &self.standing.mirror);
        let originals: BTreeSet<&str> = source
            .timeline()
            .files()
            .map(|it| it.object.key.as_str())
            .chain(
                self.standing
                    .source_archives
                    .iter()
                    .map(|it| it.key.as_str()),
            )
            .collect();
        let copies = mirror
            .timeline()
            .files()
            .map(|it| &it.object)
            .chain(&self.standing.mirror_archives);
        let extra: Vec<&Object> = copies
            .filter(|copy| !originals.contains(copy.key.as_str()))
            .collect();
        if extra.is_empty() && source.history_version() >= mirror.history_version() {
            return Ok(true);
        }
        let explained = async {
            let (sides, cursor) = ((&source.reader, &mirror.reader), TimelineCursor::default());
            let observed = Observation::observe(sides, source.role, cursor, Depth::Full).await?;
            TimelineDiff::find(&observed, &BTreeSet::new(), false).await
        };
        let (verdict, detail) = match Box::pin(explained).await {
            Ok(_) => (
                Lag,
                "the source has archived it or taken it back".to_owned(),
            ),
            Err(problem) if problem.kind == ProblemKind::Recreated => {
                let is_followed = self.check.scope == Scope::Timeline || source.is_metadata_table();
                let verdict = if is_followed { Lag } else { SourceDamage };
                self.check
                    .report(verdict, Differing, PROPERTIES, problem.cause);
                return Ok(false);
            }
            Err(problem) if matches!(problem.kind, ProblemKind::Held | ProblemKind::Invalid) => {
                if extra.is_empty() {
                    self.check.report(
                        SourceDamage,
                        Differing,
                        &source.layout().version_key(),
                        &problem.cause,
                    );
                }
                (
                    SourceDamage,
                    format!(
                        "the source lacks it, and the table is held ({}: {})",
                        problem.object, problem.cause
                    ),
                )
            }
            Err(problem) => return Err(problem),
        };
        let finished = |copy: &Object| {
            let mut files = mirror.timeline().files();
            let file = files.find(|file| file.object.key == copy.key)?;
            let original = source.timeline().get(&file.id());
            original.filter(|it| it.is_completed() && !file.is_completed())
        };
        for copy in extra {
            // A pass keeps the pending files of a completed instant until it is archived.
            let (verdict, detail) = match finished(copy) {
                Some(_) => (
                    Note,
                    "the source no longer has this file of a completed instant",
                ),
                None => (verdict, detail.as_str()),
            };
            self.findings
                .add(&copy.key, (None, Some(copy)), verdict, Extra, detail);
        }
        Ok(true)
    }

    pub(super) async fn instant_file(
        &mut self,
        instant: &Instant,
        file: &InstantFile,
    ) -> Result<()> {
        let (original, copies) = (
            &file.object,
            self.standing.mirror.timeline().get(&instant.id),
        );
        let key = &original.key;
        if let Some(copy) = copies
            .and_then(|copies| copies.file(key))
            .map(|it| &it.object)
        {
            let Some(detail) = self.check.difference(original, copy).await? else {
                return Ok(());
            };
            let is_spoilt = file.is_completed()
                && !decodes(self.source, key).await?
                && decodes(&self.standing.mirror, key).await?;
            let verdict = if is_spoilt {
                SourceDamage
            } else {
                by_age(original, copy)
            };
            self.findings.add(
                key,
                (Some(original), Some(copy)),
                verdict,
                Differing,
                detail,
            );
            return Ok(());
        }
        let judged = match file.is_completed() {
            true => self.missing_completion(file, copies).await?,
            false => self.missing_pending(instant, file, copies),
        };
        if let Some((verdict, detail)) = judged {
            self.findings
                .add(key, (Some(original), None), verdict, Missing, detail);
        }
        Ok(())
    }

    async fn missing_completion(
        &self,
        file: &InstantFile,
        copies: Option<&Instant>,
    ) -> Result<Option<(Verdict, &'static str)>> {
        let (standing, time) = (self.standing, &file.name.requested);
        let is_delta = file.name.action == Action::DeltaCommit;
        if is_delta && standing.is_withheld(time) {
            return Ok(None);
        }
        let has_at = |side: &TableState| side.timeline().has_completed_at(time);
        if let Some(table) = standing
            .table
            .as_ref()
            .filter(|table| is_delta && table.source.as_ref().is_some_and(has_at))
        {
            return Ok(Some(
                match has_at(&table.mirror) && !copies.is_some_and(Instant::is_completed) {
                    true => (
                        MirrorDamage,
                        "the replica shows its instant, so the metadata table is stale",
                    ),
                    false => (Lag, NOT_YET),
                },
            ));
        }
        let is_passed = standing
            .newest_shown()
            .is_some_and(|shown| file.completion_order() < shown.completion_order());
        let is_replica = self.check.scope == Scope::Table;
        Ok(Some(match copies {
            Some(copies) if copies.is_completed() => (Lag, NOT_YET),
            _ if is_passed => (
                MirrorDamage,
                "the mirror shows instants that completed after it",
            ),
            Some(copies) if is_replica && copies.pending().any(InstantFile::is_runnable_plan) => (
                MirrorDamage,
                "the replica has its plan, which a pass copies after it",
            ),
            Some(_)
                if is_replica && file.name.action.is_write() && self.has_all_but(file).await? =>
            {
                (
                    MirrorDamage,
                    "all its files are here: it was deleted, or a pass stopped just before it",
                )
            }
            _ => (Lag, NOT_YET),
        }))
    }

    /// Whether the replica has everything that a pass writes before this commit.
    async fn has_all_but(&self, commit: &InstantFile) -> Result<bool> {
        let mirror = &self.standing.mirror;
        // They are copied in this order, so the last one speaks for all.
        let mut last = None;
        let _ = read_commit(&self.source.reader, &commit.object.key, |fact| {
            if let Fact::Wrote(written) = fact {
                last = Some(written.path);
            }
        })
        .await?;
        let has_files = match &last {
            Some(key) => is_data_path(key) && mirror.reader.head(key).await?.is_some(),
            None => false,
        };
        if mirror.is_metadata_table() || Indexes::of(mirror.properties()).is_empty() {
            return Ok(has_files);
        }
        let metadata = mirror.load_metadata_table().await?;
        let is_recorded = |it: TableState| it.timeline().has_completed_at(&commit.name.requested);
        Ok((has_files || last.is_none()) && metadata.is_ok_and(is_recorded))
    }

    fn missing_pending(
        &self,
        instant: &Instant,
        file: &InstantFile,
        copies: Option<&Instant>,
    ) -> Option<(Verdict, &'static str)> {
        let is_shown = copies.is_some_and(Instant::is_completed);
        let has_sibling = copies.is_some_and(|it| it.pending().next().is_some());
        if self.check.scope == Scope::Table && file.is_runnable_plan() && !(is_shown && has_sibling)
        {
            return instant.is_completed().then_some((Lag, NOT_YET));
        }
        let is_passed = self.standing.newest_shown().is_some_and(|shown| {
            file.object.modified < shown.object.modified
                && file.name.requested < shown.name.requested
        });
        let is_overdue =
            is_shown || is_passed || (has_sibling && file.name.state == State::Requested);
        Some(match is_overdue {
            true => (
                MirrorDamage,
                "the mirror has files that a pass copies after it",
            ),
            false => (Lag, NOT_YET),
        })
    }
}

async fn decodes(side: &TableState, key: &str) -> Result<bool> {
    Ok(walk_file(&side.reader, key, |_, _| {}).await?.is_ok())
}
