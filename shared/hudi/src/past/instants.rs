//! Reading a generation's writes, rollbacks and restores, wherever they lie, into a ledger.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt};
use lakemirror_avro::{ITEM, Leaf, Malformed};
use lakemirror_engine::history::{self, parse_digits};
use lakemirror_engine::past::{Held, Holdings, Place};
use lakemirror_engine::reader::PARALLEL_READS;
use lakemirror_engine::{Problem, Result, Time};

use super::commit::{Body, Change, Commit, File, moment};
use super::completions::Clues;
use super::ledger::{Chunks, Ledger};
use super::records::{Records, is_in_table};
use crate::activity::Summary;
use crate::table::archive::{self, ArchivedInstant, Visitor};
use crate::table::instant::Unreadable;
use crate::table::instant::commit::{CommitDecoder, Fact};
use crate::table::instant::undo::{RolledBack, Undo};
use crate::table::late_writes;
use crate::table::layout::{HistoryFileName, archive_number, file_name};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, InstantFile, State, Timeline};
use crate::table::writer_clock::observed_offset;

/// A file's time that lies further from its instant's is that of a copy, not of the completion.
const LONGEST_WRITE: TimeDelta = TimeDelta::days(1);
const TABLE_SERVICES: [&str; 4] = ["compact", "log_compact", "cluster", "index"];

pub(super) async fn read(holdings: &Holdings, records: &Records) -> Result<Ledger> {
    let mut reading = Reading::default();
    reading.read_completed_files(holdings, records).await?;
    reading.read_archives(holdings, records).await?;
    let Reading {
        mut ledger,
        commits,
        in_table,
        undoings,
        hollow,
        first_stored,
        ..
    } = reading;
    (ledger.times).retain(|time| !hollow.contains(time) || commits.contains_key(time));
    ledger.commits = commits.into_values().collect();
    let mut layouts = (records.properties.iter()).map(|it| &it.file.properties.layout);
    let mut clues = Clues {
        first_stored,
        failed_attempts: BTreeMap::new(),
        late_writes: late_writes::noted(&holdings.reader()).await?,
        was_only_v1: layouts.all(|it| it.is_v1()),
    };
    for rollback in undoings.iter().filter(|it| !it.is_restore) {
        for time in rollback.undo.instants.intersection(&in_table) {
            let last = clues.failed_attempts.entry(time.clone());
            let last = last.or_insert(rollback.time);
            *last = rollback.time.max(*last);
        }
    }
    clues.correct_completions(&mut ledger.commits);
    ledger.sort();
    for undoing in &undoings {
        let mut commits = ledger.commits.iter();
        if commits.any(|it| undoing.undo.instants.contains(&it.requested)) {
            ledger
                .cancelling_logs
                .extend(undoing.command_logs.iter().cloned());
        }
    }
    for restore in undoings.iter().filter(|it| it.is_restore) {
        let savepoint = in_table.iter().rfind(|it| moment(it) < restore.time);
        (ledger.restores).extend(savepoint.map(|it| moment(it)..restore.time));
    }
    let mut next_standing = None;
    for index in (0..ledger.commits.len()).rev() {
        let commit = &ledger.commits[index];
        let undone = match in_table.contains(&commit.requested) {
            true => None,
            false => match undoings
                .iter()
                .filter(|it| it.takes_back(commit))
                .map(|it| it.time)
                .chain(ledger.restored_over(&commit.requested))
                .min()
            {
                Some(time) => Some(time),
                // Nothing tells when it went, so it stands until the table went on without it.
                None => is_lost(&ledger, commit, holdings, records)?
                    .then(|| next_standing.unwrap_or(commit.completed)),
            },
        };
        let commit = &mut ledger.commits[index];
        commit.undone = undone.map(|time| time.max(commit.completed + TimeDelta::milliseconds(1)));
        if undone.is_none() {
            next_standing = Some(commit.completed);
        }
    }
    Ok(ledger)
}

/// Whether a commit that was set aside, and that no rollback names, was taken out of the table.
/// Otherwise the source archived it, and lost that history.
fn is_lost(
    ledger: &Ledger,
    commit: &Commit,
    holdings: &Holdings,
    records: &Records,
) -> Result<bool> {
    if records
        .first_active_write()
        .is_none_or(|first| first < commit.requested.as_str())
    {
        return Ok(true);
    }
    let mut keys = Vec::new();
    ledger.each_change(commit, |change| {
        if let Change::Wrote(file) = change {
            keys.push(file.key);
        }
    })?;
    for key in keys {
        if holdings
            .copies(&key)?
            .first()
            .is_some_and(|it| it.place == Place::Aside)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A rollback or a restore.
struct Undoing {
    time: Time,
    is_restore: bool,
    undo: Undo,
    command_logs: Vec<String>,
}

impl Undoing {
    fn takes_back(&self, commit: &Commit) -> bool {
        // A compaction that failed is rolled back, and runs again under the same time.
        self.undo.instants.contains(&commit.requested) && self.time >= commit.completed
    }
}

/// The leaves of one instant.
#[derive(Default)]
struct Content {
    decoder: CommitDecoder,
    previous: Option<String>,
    chunks: Chunks,
    summary: Summary,
    rolled_back: RolledBack,
    has_schema: bool,
    has_schema_history: bool,
    is_whole_file: bool,
}

#[derive(Default)]
struct Reading {
    ledger: Ledger,
    /// By requested time.
    commits: BTreeMap<String, Commit>,
    /// Those that the table itself has, active or archived.
    in_table: BTreeSet<String>,
    /// Those that an archive has without their content. Only their files tell what they wrote.
    hollow: BTreeSet<String>,
    /// When each requested file was stored, on the writer's clock.
    first_stored: BTreeMap<String, Time>,
    undoings: Vec<Undoing>,
    content: Content,
    /// The archive that is being read: its key, Hudi's key for it, and whether it is the table's.
    archive: (String, String, bool),
}

fn matters(action: &Action) -> bool {
    action.is_write() || matches!(action, Action::Rollback | Action::Restore)
}

impl Reading {
    async fn read_completed_files(&mut self, holdings: &Holdings, records: &Records) -> Result<()> {
        let (reader, mut reads) = (holdings.reader(), Vec::new());
        let mut timeline = Timeline::default();
        let first_active = records.first_active_write();
        for (name, held) in &records.instants {
            // A write that went while the mirror had it as pending may await its V1 archive.
            let may_be_archived = name.action.is_plain_write()
                && name.state != State::Completed
                && !is_in_table(held)
                && first_active.is_some_and(|first| name.requested.as_str() < first);
            (self.ledger.times).extend((!may_be_archived).then(|| name.requested.clone()));
            let (name, object) = (name.clone(), held.object.clone());
            timeline.add(InstantFile { name, object });
        }
        // A copy in a bucket has a time of its own, and one in a folder has the writer's.
        let offset = observed_offset(&timeline, Time::MIN_UTC);
        let offset = offset.filter(|_| reader.location().bucket().is_none());
        for (name, held) in &records.instants {
            if name.state == State::Requested && is_in_table(held) {
                let stored = offset.and_then(|it| held.object.modified.checked_add_signed(it));
                (self.first_stored).extend(stored.map(|it| (name.requested.clone(), it)));
            }
            if name.state == State::Completed && matters(&name.action) {
                let spooled = reader.spool(&held.object.key);
                reads.push(async move { spooled.await.map(|spooled| (name, held, spooled)) });
            }
        }
        let mut reads = futures::stream::iter(reads).buffered(PARALLEL_READS);
        while let Some((name, held, spooled)) = reads.try_next().await? {
            // One that is gone was archived or undone since the listing.
            let Some(spooled) = spooled else { continue };
            let content = (held.object.size > 0).then(|| {
                lakemirror_avro::walk(spooled.into_read(), &mut |path, leaf| self.leaf(path, leaf))
            });
            let instant = ArchivedInstant {
                requested: &name.requested,
                completion: name.completion.as_deref(),
                action: name.action.clone(),
                state: State::Completed,
            };
            let stored = offset.and_then(|it| held.object.modified.checked_add_signed(it));
            let body = Body::File {
                key: held.key.clone(),
                object: held.object.clone(),
            };
            self.finish(&instant, content, (body, is_in_table(held)), stored);
        }
        Ok(())
    }

    /// The live ones by a new listing, which has the instants that were archived since the first.
    async fn read_archives(&mut self, holdings: &Holdings, records: &Records) -> Result<()> {
        let (reader, mut current, mut has_manifest) = (holdings.reader(), Vec::new(), false);
        if records.generation == holdings.generation
            && let Ok(table) = TableState::load(&reader, TableRole::Data).await?
        {
            current = table.archive_keys().await?.unwrap_or_default();
            has_manifest = !current.is_empty() && !table.layout().is_v1();
        }
        // After a downgrade the former history has commits that Hudi failed to convert.
        let is_stale = |held: &&Held| {
            let is_history = archive_number(file_name(&held.key)).is_none();
            current.contains(&held.object.key)
                || (held.place == Place::Live && is_history && has_manifest)
        };
        let others = records.archives.iter().filter(|held| !is_stale(held));
        let others: Vec<_> = others
            .map(|it| (it.object.key.clone(), it.key.clone(), is_in_table(it)))
            .collect();
        let current = current.into_iter().map(|key| (key.clone(), key, true));
        for archive in current.chain(others) {
            let (key, name, is_in_table) = archive.clone();
            self.archive = archive;
            match archive::visit(&reader, &key, &name, self).await? {
                Ok(()) => {}
                Err(Unreadable::Gone) => {
                    return Err(Problem::unavailable(
                        reader.url(&key),
                        "it went while it was read",
                    ));
                }
                // Whatever was set aside for being damaged has been replaced.
                Err(Unreadable::Malformed(_)) if !is_in_table => {}
                Err(Unreadable::Malformed(cause)) => {
                    let oldest = HistoryFileName::parse(file_name(&name)).map(|it| it.oldest);
                    let cause = format!("{name} cannot be read ({cause})");
                    self.ledger.note_damage(&oldest.unwrap_or_default(), cause);
                }
            }
            self.content = Content::default();
        }
        Ok(())
    }

    /// `stored` is when a file of layout V1 was written, on the writer's clock.
    fn finish(
        &mut self,
        instant: &ArchivedInstant<'_>,
        content: Option<Result<(), Malformed>>,
        (body, is_in_table): (Body, bool),
        stored: Option<Time>,
    ) {
        let (read, time) = (std::mem::take(&mut self.content), instant.requested);
        self.ledger.times.insert(time.to_owned());
        if !instant.action.is_write() {
            self.ledger
                .times
                .extend(read.rolled_back.undo.instants.iter().cloned());
            if matters(&instant.action) && instant.state == State::Completed {
                self.undoings.push(Undoing {
                    time: moment(time),
                    is_restore: instant.action == Action::Restore,
                    undo: read.rolled_back.undo,
                    command_logs: read.rolled_back.command_logs.into_keys().collect(),
                });
            }
            return;
        }
        match content {
            _ if instant.state != State::Completed => return,
            Some(Err(cause)) if is_in_table && !self.in_table.contains(time) => {
                return self
                    .ledger
                    .note_damage(time, format!("commit {time} cannot be read ({cause})"));
            }
            Some(Err(_)) => return,
            // Hudi archives a commit that it cannot convert without its content.
            None if matches!(body, Body::Row { .. }) => {
                self.hollow.insert(time.to_owned());
                return;
            }
            // Hudi takes an empty file for a commit that changed nothing.
            Some(Ok(())) | None => {}
        }
        if is_in_table {
            self.in_table.insert(time.to_owned());
        }
        let commit = self.commits.entry(time.to_owned()).or_insert_with(|| {
            let mut summarized = history::Instant::default();
            read.summary.fill(&mut summarized);
            let operation = summarized.operation;
            Commit {
                sets_schema: read.has_schema
                    && !TABLE_SERVICES.contains(&operation.as_deref().unwrap_or("")),
                has_schema_history: read.has_schema_history,
                operation,
                records: summarized.changes.map(|it| it.records).unwrap_or_default(),
                chunks: read.chunks.finish(&mut self.ledger.changes),
                ..Commit::new(time, instant.action.completes_as())
            }
        });
        let is_v2 = match &body {
            Body::File { .. } => instant.completion.is_some(),
            Body::Row { is_whole_file, .. } => *is_whole_file,
        };
        let completed = instant.completion.and_then(parse_digits).or(stored);
        let started = moment(time);
        let completed =
            completed.filter(|it| *it >= started && (is_v2 || *it - started < LONGEST_WRITE));
        // After a downgrade only the former file, which was set aside, tells when it completed.
        let is_first_v2 = is_v2 && commit.completion.is_none();
        if commit.bodies.is_empty() || is_first_v2 {
            commit.completed = completed.unwrap_or(started);
        }
        if is_first_v2 {
            commit.completion = instant.completion.map(str::to_owned);
        }
        commit.bodies.push(body);
    }
}

impl Visitor for Reading {
    fn wants(&self, _requested: &str, action: &Action) -> bool {
        matters(action)
    }

    fn requested_file(&mut self, requested: &str, stored: &str) {
        (self.first_stored).extend(parse_digits(stored).map(|it| (requested.to_owned(), it)));
    }

    fn completed_file(&mut self, _bytes: &[u8]) {
        self.content.is_whole_file = true;
    }

    fn leaf(&mut self, path: &[&str], leaf: Leaf<'_>) {
        let content = &mut self.content;
        content.summary.visit(path, leaf);
        content.rolled_back.visit(path, leaf);
        match (path, leaf) {
            (["partitionToWriteStats", _, ITEM, "prevCommit"], Leaf::Text(time)) => {
                content.previous = (!matches!(time, "" | "null")).then(|| time.to_owned());
            }
            (["extraMetadata", "schema"], Leaf::Text(schema)) => {
                content.has_schema = schema.contains("fields")
            }
            _ => {}
        }
        let fact = content.decoder.visit(path, leaf);
        let ends_write = matches!(
            (path, leaf),
            (["partitionToWriteStats", _, ITEM], Leaf::End)
        );
        let previous = content.previous.take_if(|_| ends_write);
        let change = match fact {
            Some(Fact::Wrote(written)) => Change::Wrote(File {
                key: written.path,
                size: written.size,
                previous,
                ..File::default()
            }),
            // `resetFileGroupsReplaced` takes the partition as it is spelled, so such a group stays.
            Some(Fact::Replaced(_)) if path.get(1).is_some_and(|it| it.ends_with('/')) => return,
            Some(Fact::Replaced(group)) => Change::Replaced(group),
            Some(Fact::HasSchemaHistory) => return content.has_schema_history = true,
            None => return,
        };
        content.chunks.push(&mut self.ledger.changes, change);
    }

    fn end(&mut self, instant: &ArchivedInstant<'_>, content: Option<Result<(), Malformed>>) {
        let (key, name, is_in_table) = self.archive.clone();
        let is_whole_file = self.content.is_whole_file;
        let body = Body::Row {
            key,
            name,
            is_whole_file,
        };
        self.finish(instant, content, (body, is_in_table), None);
    }
}
