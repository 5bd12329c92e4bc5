//! The judgement of each object in a range.

use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::Fault::{Dangling, Differing, Extra, Missing};
use lakemirror_engine::verification::Verdict::{Lag, MirrorDamage, Note, SourceDamage};
use lakemirror_engine::verification::{Check, KeyRange, Pair, Reason, Verdict};
use lakemirror_engine::{Object, Result};

use super::judgement::{FileFindings, Judgement, Mend, faulty, not_yet_copied, not_yet_removed};
use super::markers;
use crate::diff::standing::Standing;
use crate::table::data_file::{DataFile, is_partition_marker};
use crate::table::files::{FileIndex, FileStatus, Holder, Named, is_failed_log};
use crate::table::layout::file_name;
use crate::table::objects::DataObject;
use crate::table::state::TableState;
use crate::table::timeline::{Action, is_initial};

/// Reads that wait their turn take memory too.
const READS_AT_ONCE: usize = 1024;

/// Whether the listings alone show that the mirror has what it should of this pair.
pub(crate) fn is_unremarkable(standing: &Standing, pair: &Pair) -> bool {
    match (&pair.source, &pair.mirror, DataObject::of(&pair.key)) {
        (_, _, DataObject::Omitted(_)) => true,
        (Some(original), Some(copy), _) => original.size == copy.size,
        (Some(_), None, DataObject::File(file)) => !standing.mirror.counts(&file),
        _ => false,
    }
}

/// `standing` must have been read after `range` was listed, so that it explains all of it.
pub(crate) async fn compare<'r>(
    check: Check<'_>,
    standing: &Standing,
    range: &'r KeyRange,
) -> Result<FileFindings<'r>> {
    let mut mirror_files = FileIndex::read(&standing.mirror, range, Holder::Mirror).await?;
    mirror_files.read_whole_archive().await?;
    mirror_files.check_not_external()?;
    let mut judge = Judge {
        standing,
        range,
        mirror_files,
        source_files: None,
    };
    let (mut findings, mut extra_markers) = (FileFindings::default(), Vec::new());
    for pairs in range.pairs.chunks(READS_AT_ONCE) {
        let differences = pairs.iter().map(|pair| difference(check, pair));
        for (pair, difference) in pairs.iter().zip(read_all(differences).await?) {
            let sides = (pair.source.as_ref(), pair.mirror.as_ref());
            let key = &pair.key;
            let is_compared = standing.source_keeps(key) && standing.serves(key);
            if sides.0.is_none() && is_partition_marker(key) && is_compared {
                extra_markers.push(pair);
            }
            findings.add(key, sides, judge.pair(pair, difference).await?);
        }
    }
    for pair in extra_markers {
        if let Some(source) = &standing.source {
            let index = &judge.mirror_files;
            let judgement = markers::extra(standing, source, &pair.key, index, &findings).await?;
            findings.add(&pair.key, (None, pair.mirror.as_ref()), judgement);
        }
    }
    judge.find_dangling(&mut findings).await?;
    markers::find_needed(standing, range, &judge.mirror_files, &mut findings).await?;
    Ok(findings)
}

async fn difference(check: Check<'_>, pair: &Pair) -> Result<Option<String>> {
    match (&pair.source, &pair.mirror, DataObject::of(&pair.key)) {
        (_, _, DataObject::Omitted(_)) => Ok(None),
        (Some(original), Some(copy), _) => check.difference(original, copy).await,
        _ => Ok(None),
    }
}

fn names_it(named: &Named) -> String {
    format!("{} names it", file_name(&named.by))
}

struct Judge<'a> {
    standing: &'a Standing,
    range: &'a KeyRange,
    mirror_files: FileIndex<'a>,
    /// Read when the mirror's own commits cannot answer.
    source_files: Option<FileIndex<'a>>,
}

impl<'a> Judge<'a> {
    async fn pair(&mut self, pair: &Pair, difference: Option<String>) -> Result<Judgement> {
        let (key, kind) = (&pair.key, DataObject::of(&pair.key));
        Ok(match (&self.standing.source, &pair.source, &pair.mirror) {
            (Some(_), Some(original), Some(copy)) => match difference {
                Some(detail) => self.differing(original, copy, detail),
                None => self.against_commits(copy, SourceDamage),
            },
            (Some(source), Some(_), None) => self.missing(source, key, kind).await?,
            (Some(source), None, Some(_)) => self.extra(source, key, kind).await?,
            (None, _, Some(copy)) => match self.against_commits(copy, MirrorDamage) {
                Judgement::Sound => self.uncommitted(key, kind),
                judgement => judgement,
            },
            (_, _, None) => Judgement::Sound,
        })
    }

    fn differing(&self, original: &Object, copy: &Object, detail: String) -> Judgement {
        let (standing, key) = (self.standing, &copy.key);
        let recorded = self.mirror_files.named(key).map(|named| named.size);
        let is_newer = original.modified > copy.modified;
        let is_log = DataFile::parse(key).is_some_and(|file| file.is_log);
        // A log may be appended to, and a failed write or an index may be made again.
        let may_change =
            recorded.is_none() || !standing.serves(key) || (is_log && original.size > copy.size);
        let was_appended_to = is_log
            && original.size > copy.size
            && recorded.is_some_and(|size| (1..=copy.size).contains(&size));
        let is_spoilt = original.size != copy.size
            && !was_appended_to
            && (recorded == Some(copy.size) || (original.size == 0 && is_partition_marker(key)));
        let (verdict, mend) = match DataObject::of(key) {
            DataObject::Unknown if is_newer => (Note, Mend::Copy),
            _ if is_newer && may_change && (standing.is_behind() || standing.is_writing()) => {
                (Lag, Mend::Nothing)
            }
            _ if was_appended_to && standing.is_behind() => (Lag, Mend::Nothing),
            // The copy has every block that a commit records; the rest is of a failed write.
            _ if was_appended_to => (Note, Mend::Nothing),
            _ if is_spoilt => (SourceDamage, Mend::AcceptLoss),
            _ => (MirrorDamage, Mend::Copy),
        };
        Judgement::Faulty(verdict, Differing, detail, mend)
    }

    /// What is wrong with a file by the mirror's own commits.
    fn against_commits(&self, copy: &Object, verdict: Verdict) -> Judgement {
        let (key, index) = (&copy.key, &self.mirror_files);
        if copy.size == 0 && is_partition_marker(key) {
            return faulty(verdict, Differing, "it is empty", Mend::Nothing);
        }
        let DataObject::File(file) = DataObject::of(key) else {
            return Judgement::Sound;
        };
        match index.named(key) {
            _ if !self.standing.serves(key) => Judgement::Sound,
            Some(Named { size, by, .. })
                if copy.size < *size || (copy.size > *size && *size > 0 && !file.is_log) =>
            {
                let (has, by) = (copy.size, file_name(by));
                let detail = format!("it has {has} bytes, and {by} records {size}");
                faulty(verdict, Differing, &detail, Mend::Nothing)
            }
            None if !file.is_log
                && self.standing.mirror.counts(&file)
                && index.is_whole()
                && !index.knows_group(&file) =>
            {
                // Hudi uses the first times again, and archives each of them only once.
                let is_covered = index.covers(&file)
                    && !self.standing.was_downgraded()
                    && !is_initial(file.time);
                let verdict = if is_covered { verdict } else { Note };
                let detail = "no commit names it, yet readers take it for committed";
                faulty(verdict, Extra, detail, Mend::Nothing)
            }
            _ => Judgement::Sound,
        }
    }

    fn uncommitted(&self, key: &str, kind: DataObject<'_>) -> Judgement {
        match kind {
            DataObject::File(file)
                if !self.standing.mirror.counts(&file) && self.standing.serves(key) =>
            {
                let detail = "its instant is not completed here: a write is under way or failed, or the completed file is lost";
                faulty(Note, Extra, detail, Mend::Nothing)
            }
            _ => Judgement::Sound,
        }
    }

    async fn missing(
        &self,
        source: &TableState,
        key: &str,
        kind: DataObject<'_>,
    ) -> Result<Judgement> {
        let standing = self.standing;
        let uncommitted = |why| Judgement::LeftBehind((Reason::Uncommitted, why));
        let named = self
            .mirror_files
            .named(key)
            .filter(|_| standing.serves(key));
        Ok(match (kind, named) {
            _ if !standing.source_keeps(key) => {
                Judgement::LeftBehind((Reason::Superseded, "the properties list no such index"))
            }
            (_, Some(named)) => faulty(MirrorDamage, Missing, &names_it(named), Mend::Copy),
            (DataObject::Omitted(why), _) => Judgement::LeftBehind(why),
            (DataObject::Unaddressable, _) => {
                let detail = "its key has an empty, `.` or `..` segment, so it cannot be copied";
                faulty(Note, Missing, detail, Mend::Nothing)
            }
            (DataObject::Unknown, _) => {
                let detail = "Hudi does not write such a name, so only a scrub copies it";
                faulty(Note, Missing, detail, Mend::Copy)
            }
            (DataObject::PartitionMarker, _) => markers::missing(standing, source, key).await?,
            (DataObject::File(file), _) if !source.counts(&file) => {
                uncommitted("its instant has not completed")
            }
            (DataObject::File(file), _) if source.is_withheld(file.time) => {
                uncommitted("the data table's instant has not completed")
            }
            // A rollback leaves these behind, and `HoodieCDCExtractor` reads only named ones.
            (DataObject::File(file), _)
                if key.ends_with(".cdc")
                    && self.mirror_files.covers(&file)
                    && standing.mirror.counts(&file)
                    && !(source.hides_writer(&file) && standing.is_behind()) =>
            {
                uncommitted("no completed instant names it")
            }
            (DataObject::File(file), _) if self.mirror_files.is_hidden_leftover(key, &file) => {
                uncommitted("a rollback left it, and a newer base file hides it")
            }
            (DataObject::File(file), _) => match source.hides_writer(&file) {
                true if standing.is_behind() => not_yet_copied(),
                true if standing.is_writing() => uncommitted("no completed instant names it"),
                _ if !standing.mirror.counts(&file) || !standing.serves(key) => not_yet_copied(),
                _ if source.is_placeholder(&file) && standing.is_behind() => not_yet_copied(),
                _ if self.mirror_files.is_abandoned_placeholder(key, &file) => {
                    uncommitted("a write that failed made this empty file group")
                }
                // A first log after an archived compaction is named just like a placeholder.
                _ if source.is_placeholder(&file)
                    && standing.is_writing()
                    && self.mirror_files.has_older_file(&file) =>
                {
                    uncommitted("no completed instant names it")
                }
                // `ListingBasedRollbackStrategy` of Hudi 1.x can overlook a failed write's log.
                true if !self.mirror_files.accounts_for_log(key)
                    && is_failed_log(source, key).await? =>
                {
                    uncommitted("only a failed write has blocks in it")
                }
                _ => faulty(
                    MirrorDamage,
                    Missing,
                    "readers of the source use it",
                    Mend::Copy,
                ),
            },
        })
    }

    async fn extra(
        &mut self,
        source: &'a TableState,
        key: &str,
        kind: DataObject<'_>,
    ) -> Result<Judgement> {
        let standing = self.standing;
        let named = self.mirror_files.named(key).cloned();
        let file = match kind {
            _ if !standing.source_keeps(key) || !standing.serves(key) => {
                return Ok(not_yet_removed());
            }
            DataObject::File(file) => file,
            _ if named.is_some() => DataFile::alone(key),
            DataObject::PartitionMarker | DataObject::Omitted((Reason::Scratch, _)) => {
                return Ok(Judgement::Sound);
            }
            DataObject::Omitted(_) | DataObject::Unaddressable => {
                return Ok(faulty(
                    Note,
                    Extra,
                    "the source does not have it",
                    Mend::Nothing,
                ));
            }
            DataObject::Unknown => {
                let detail = "it is no file of the source, nor one that Hudi writes";
                return Ok(faulty(MirrorDamage, Extra, detail, Mend::SetAside));
            }
        };
        let awaits_deletes = standing.awaits_undoing() || standing.awaits_cleaning();
        let is_accounted_for = named.is_some()
            || standing.mirror.is_placeholder(&file)
            || !self.mirror_files.covers(&file);
        let may_be_ours = self.mirror_files.knows_group(&file) || !standing.mirror.counts(&file);
        let damage = |detail, mend| faulty(MirrorDamage, Extra, detail, mend);
        // A savepoint needs files that the latest snapshot does not.
        let mut instants = standing.mirror.timeline().iter();
        let removal = match instants.any(|it| it.id.action == Action::Savepoint) {
            true => Mend::SetAside,
            false => Mend::Remove,
        };
        Ok(match self.mirror_files.status(key).await? {
            FileStatus::Live if is_accounted_for => {
                if (awaits_deletes || standing.is_behind())
                    && !self.source_needs(source, key).await?
                {
                    return Ok(not_yet_removed());
                }
                let needs = named.as_ref().map_or("readers use it".to_owned(), names_it);
                let detail = format!("{needs}, and the source has lost it");
                faulty(SourceDamage, Extra, &detail, Mend::AcceptLoss)
            }
            _ if awaits_deletes && may_be_ours => not_yet_removed(),
            FileStatus::Live | FileStatus::Uncommitted => damage(
                "the source does not have it, and no commit that counts names it",
                Mend::SetAside,
            ),
            FileStatus::Superseded => {
                damage("it is superseded, and the source no longer has it", removal)
            }
            FileStatus::Resurrected => damage(
                "its file group was replaced and the source no longer has it, yet readers return its rows",
                removal,
            ),
            FileStatus::Replaced => {
                let detail = "its file group was replaced; it goes when that commit is archived";
                faulty(Note, Extra, detail, Mend::Nothing)
            }
        })
    }

    async fn source_files(&mut self, source: &'a TableState) -> Result<&mut FileIndex<'a>> {
        Ok(match &mut self.source_files {
            Some(index) => index,
            none => none.insert(FileIndex::read(source, self.range, Holder::Source).await?),
        })
    }

    /// Whether the file is live for the source too, though the mirror is behind it. A file of a
    /// commit that was taken back looks live once archival has passed it, and no commit names it.
    async fn source_needs(&mut self, source: &'a TableState, key: &str) -> Result<bool> {
        let awaits_undoing = self.standing.awaits_undoing();
        let index = self.source_files(source).await?;
        Ok(!is_undoing(source)
            && index.status(key).await? == FileStatus::Live
            && (index.named(key).is_some() || !awaits_undoing))
    }

    /// Needed files that neither side has.
    async fn find_dangling(&mut self, findings: &mut FileFindings<'_>) -> Result<()> {
        let (standing, range) = (self.standing, self.range);
        let is_absent = |key: &str| range.get(key).is_none() && standing.serves(key);
        let is_downgraded = standing.was_downgraded() && standing.mirror.layout().is_v1();
        if is_downgraded && !self.mirror_files.lacking().is_empty() {
            let holder = standing.source.as_ref().unwrap_or(&standing.mirror);
            self.mirror_files
                .read_former_history(&holder.reader)
                .await?;
        }
        for (key, named) in self.mirror_files.lacking() {
            if !is_absent(&key) || self.mirror_files.status(&key).await? != FileStatus::Live {
                continue;
            }
            let names_it = names_it(&named);
            let may_be_deleted = standing.awaits_cleaning() || standing.awaits_undoing();
            let (verdict, detail) = match (self.mirror_files.twin(&key), &standing.source) {
                (Some(twin), _) => {
                    let twin = file_name(twin);
                    (
                        SourceDamage,
                        format!("{names_it}, and the writer left {twin} instead"),
                    )
                }
                (None, Some(_)) if !(standing.is_behind() && may_be_deleted) => (
                    SourceDamage,
                    format!("{names_it}, and the source lacks it too"),
                ),
                (None, _) => (MirrorDamage, names_it),
            };
            findings.add(
                &key,
                (None, None),
                faulty(verdict, Dangling, &detail, Mend::Nothing),
            );
        }
        // A new commit whose file the source lacks holds the table, and would pass for lag.
        let source = standing.source.as_ref();
        let Some(source) = source.filter(|it| standing.is_behind() && !is_undoing(it)) else {
            return Ok(());
        };
        let is_new = |named: &Named| {
            let has =
                |table: &TableState| table.timeline().files().any(|it| it.object.key == named.by);
            has(source) && !has(&standing.mirror)
        };
        let index = self.source_files(source).await?;
        for (key, named) in index.lacking() {
            if is_absent(&key)
                && is_new(&named)
                && standing.source_keeps(&key)
                && index.status(&key).await? == FileStatus::Live
                && source.reader.head(&key).await?.is_none()
            {
                let detail = format!("{}, and the source lacks it", names_it(&named));
                let judgement = faulty(SourceDamage, Dangling, &detail, Mend::Nothing);
                findings.add(&key, (None, None), judgement);
            }
        }
        Ok(())
    }
}

fn is_undoing(source: &TableState) -> bool {
    let timeline = source.timeline();
    (timeline.iter()).any(|it| {
        matches!(it.id.action, Action::Rollback | Action::Restore) && timeline.is_running(it)
    })
}
