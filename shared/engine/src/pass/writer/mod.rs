//! The one place that writes to a mirror.

mod copy;
mod drafts;
mod halt;
mod keep;
mod notices;
mod parts;
mod place;
mod send;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use crate::clock::Time;
use crate::engine::{Budget, Engine};
use crate::format::Format;
use crate::format::plan::{Stage, Write, waves};
use crate::format::totals::Totals;
use crate::mirror::marker::Marker;
use crate::problem::{Problem, Result};
use crate::storage::location::{Location, join_key, stays_inside};
use crate::storage::pace::Pace;
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::store::{Condition, ReadStore, Store, Transfer};
pub use halt::Halt;
pub(crate) use notices::{LateDeletes, is_delete};
use send::{Late, Unanswered};

const STORED_STAGES_LIMIT: u64 = 256 << 20;
/// S3 counts each key as a write, so a few full batches at once would exceed its rate.
const KEYS_PER_DELETE: usize = 250;
const PARALLEL_DELETES: usize = 4;

/// Applies stages to one table's mirror. The caller holds the lease.
pub struct Writer<'a> {
    engine: &'a Engine,
    budget: &'a Budget,
    source: Option<Arc<dyn ReadStore>>,
    mirror: Arc<dyn Store>,
    table: &'a str,
    pace: Arc<Pace>,
    totals: Mutex<Totals>,
    keeping: Mutex<keep::Keeping>,
    has_copied_parts: AtomicBool,
    unanswered: Unanswered,
    /// `None` while puts go straight to their keys.
    drafts: Option<drafts::Drafts>,
    /// Says which files are write-once. Without it, no unanswered copy is sent again.
    pub(crate) format: Option<&'a dyn Format>,
    /// No write starts after this, whatever the budget allows.
    pub(crate) gives_way_at: Option<Time>,
}

/// What one request does.
#[derive(Clone, Copy)]
enum Job<'w> {
    One(&'w Write),
    Deletes(&'w [&'w Write]),
}

impl<'a> Writer<'a> {
    /// `table` is the path under both roots. Without a source, only the mirror is touched.
    pub fn open(
        engine: &'a Engine,
        budget: &'a Budget,
        source: Option<&Location>,
        mirror: &Location,
        table: &'a str,
    ) -> Result<Self> {
        Ok(Self {
            engine,
            budget,
            source: source.map(|root| engine.storage.source(root)).transpose()?,
            mirror: engine.storage.mirror(mirror)?,
            table,
            pace: engine.paces.of(mirror),
            totals: Mutex::default(),
            keeping: Mutex::default(),
            has_copied_parts: AtomicBool::new(false),
            unanswered: Unanswered::default(),
            drafts: None,
            format: None,
            gives_way_at: None,
        })
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.mirror.clone()).at(self.table)
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether anything has landed, if only part of an object.
    pub(crate) fn has_written(&self) -> bool {
        self.totals() != Totals::default() || self.has_copied_parts.load(Ordering::Relaxed)
    }

    pub(crate) fn is_spent(&self) -> bool {
        let now = self.engine.clock.now();
        self.budget.is_spent(now) || self.gives_way_at.is_some_and(|at| now >= at)
    }

    /// Returns the new ETag. `etag` is `None` for the first marker.
    pub async fn put_marker(&self, marker: &Marker, etag: Option<&str>) -> Result<String, Halt> {
        let condition = etag.map_or(Condition::Absent, |etag| {
            Condition::Matches(etag.to_owned())
        });
        self.put(reserved::MARKER, marker.to_bytes(), &condition)
            .await
    }

    pub async fn apply_all(&self, stages: &[Stage], generation: u32) -> Result<(), Halt> {
        for wave in waves(stages) {
            self.apply_together(wave, generation).await?;
        }
        Ok(())
    }

    pub(crate) async fn apply_together(&self, wave: &[Stage], generation: u32) -> Result<(), Halt> {
        let writes: Cow<'_, [Write]> = match wave {
            [only] => only.writes.as_slice().into(),
            _ => wave.iter().flat_map(|it| it.writes.clone()).collect(),
        };
        self.apply(&writes, generation).await
    }

    /// Lands writes in parallel. A missing source object does not stop the others.
    pub async fn apply(&self, writes: &[Write], generation: u32) -> Result<(), Halt> {
        let escapes = |key: &str| !stays_inside(key.strip_suffix('/').unwrap_or(key));
        if let Some(write) = writes.iter().find(|write| escapes(write.key())) {
            return Err(Halt::Failed(Problem::refused(
                self.reader().location(),
                format!("the name `{}` escapes the table", write.key()),
                "Remove what names it from the source",
            )));
        }
        let now = self.engine.clock.now();
        (writes.iter()).try_for_each(|write| self.unanswered.bar(write.key(), now))?;
        let (deletes, others): (Vec<&Write>, Vec<&Write>) = writes
            .iter()
            .partition(|write| matches!(write, Write::Delete { if_match: None, .. }));
        let leaving = self.leaving(writes).into_iter();
        self.land(leaving.map(|write| self.keep(write, generation)))
            .await?;
        let (mut others, mut batches) = (others.into_iter(), deletes.chunks(KEYS_PER_DELETE));
        let deleting = Semaphore::new(PARALLEL_DELETES);
        self.land(std::iter::from_fn(|| {
            let (job, turn) = match others.next() {
                Some(write) => (Job::One(write), None),
                None => {
                    let turn = deleting.try_acquire().ok()?;
                    (Job::Deletes(batches.next()?), Some(turn))
                }
            };
            Some(async move {
                let _turn = turn;
                self.run(job, generation).await
            })
        }))
        .await
    }

    /// Runs requests in parallel, and starts no more once one has failed. Whenever one ends,
    /// `requests` is asked again, even if it had none before.
    pub(crate) async fn land<F>(&self, mut requests: impl Iterator<Item = F>) -> Result<(), Halt>
    where
        F: Future<Output = Result<(), Halt>>,
    {
        let mut running = FuturesUnordered::new();
        let mut halt: Option<Halt> = None;
        loop {
            while matches!(halt, None | Some(Halt::Missing(_)))
                && running.len() < self.engine.concurrency
                && let Some(request) = requests.next()
            {
                running.push(request);
            }
            let Some(ran) = running.next().await else {
                return halt.map_or(Ok(()), Err);
            };
            if let Err(new) = ran {
                halt = Some(match halt {
                    Some(old) => old.merge(new),
                    None => new,
                });
            }
        }
    }

    async fn run(&self, job: Job<'_>, generation: u32) -> Result<(), Halt> {
        match job {
            Job::One(write @ Write::Copy(from)) if self.has_already(from).await? => {
                self.tell(write)
            }
            Job::One(write) | Job::Deletes(&[write]) => {
                self.write(write, generation).await?;
                self.record(write);
            }
            Job::Deletes(writes) => {
                let keys = writes.iter().map(|write| self.outer(write.key()));
                self.delete_all(keys.collect()).await?;
                writes.iter().for_each(|write| self.record(write));
            }
        }
        Ok(())
    }

    fn record(&self, write: &Write) {
        self.note_landed(write);
        if !reserved::is_reserved(write.key()) {
            self.totals
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .count(write);
        }
        self.tell(write);
    }

    fn tell(&self, write: &Write) {
        if let Some(observer) = &self.engine.observer {
            observer.wrote(&self.mirror.location().join(self.table), write);
        }
    }

    async fn write(&self, write: &Write, generation: u32) -> Result<(), Halt> {
        match write {
            Write::Copy(from) => self.copy_from_source(from, &from.key).await,
            Write::Stage(from) => {
                self.copy_from_source(from, &reserved::staged(&from.key))
                    .await
            }
            Write::SetAside(from) => {
                self.copy_within(from, &reserved::aside(generation, from))
                    .await
            }
            Write::Retire(from) => {
                self.copy_within(from, &reserved::retired(generation, &from.key))
                    .await
            }
            Write::Unstage(to) => {
                let from = Transfer {
                    key: reserved::staged(&to.key),
                    size: to.size,
                    etag: None,
                };
                self.copy_within(&from, &to.key).await
            }
            Write::Put {
                key,
                bytes,
                condition,
            } => self.put_revocably(key, bytes, condition).await,
            Write::Delete { key, if_match } => self.delete(key, if_match.as_deref()).await,
            Write::Defer { name, stages } => {
                self.store_stages(&reserved::deferred(name), stages).await
            }
            Write::RunDeferred { name } => {
                let key = reserved::deferred(name);
                // It is deleted last, so an absent list has been applied.
                if let Some(stages) = self.load_stages(&key).await? {
                    Box::pin(self.apply_all(&stages, generation)).await?;
                    self.delete(&key, None).await?;
                }
                Ok(())
            }
        }
    }

    /// Stores a redo plan. It counts once the marker says so.
    pub async fn store_redo(&self, stages: &[Stage]) -> Result<(), Halt> {
        self.store_stages(reserved::REDO, stages).await
    }

    /// Applies the stored redo plan from its start, with no need of the source.
    pub async fn apply_redo(&self, generation: u32) -> Result<(), Halt> {
        let stages = self.load_stages(reserved::REDO).await?.ok_or_else(|| {
            Problem::invalid(
                self.reader().url(reserved::REDO),
                "the marker names a redo plan that is gone",
                "Delete the marker and run `lakemirror sync --adopt`",
            )
        })?;
        let (offline, online) = stages.split_at(offline_stages(&stages));
        self.apply_all(offline, generation).await?;
        if !offline.is_empty() && !online.is_empty() {
            // A crash from here on must not withdraw the table a second time.
            self.store_redo(online).await?;
        }
        self.apply_all(online, generation).await
    }

    /// Removes what a finished redo plan needed.
    pub async fn clear_work(&self) -> Result<(), Halt> {
        let leftovers = self.reader().objects(reserved::WORK).await?;
        self.remove_own(leftovers.into_iter().map(|it| it.key))
            .await
    }

    /// Removes objects under `.lakemirror/`.
    async fn remove_own(&self, keys: impl IntoIterator<Item = String>) -> Result<(), Halt> {
        let deletes: Vec<Write> = keys.into_iter().map(Write::delete).collect();
        self.apply(&deletes, 0).await
    }

    async fn store_stages(&self, key: &str, stages: &[Stage]) -> Result<(), Halt> {
        let json = serde_json::to_vec(stages).map_err(|error| self.bad_stages(key, &error))?;
        self.put(key, json.into(), &Condition::Always)
            .await
            .map(drop)
    }

    async fn load_stages(&self, key: &str) -> Result<Option<Vec<Stage>>> {
        let fetched = self.reader().read(key, STORED_STAGES_LIMIT).await?;
        let stages = fetched.map(|fetched| serde_json::from_slice(&fetched.bytes));
        stages
            .transpose()
            .map_err(|error| self.bad_stages(key, &error))
    }

    fn bad_stages(&self, key: &str, error: &serde_json::Error) -> Problem {
        Problem::invalid(
            self.reader().url(key),
            format!("the stored plan is not valid: {error}"),
            "Upgrade lakemirror, or delete the marker and run `lakemirror sync --adopt`",
        )
    }

    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> Result<String, Halt> {
        let outer = self.outer(key);
        let put = || self.mirror.put(&outer, bytes.clone(), condition);
        Ok(self.send(key, Late::Harmful, put).await?)
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> Result<(), Halt> {
        let outer = self.outer(key);
        let delete = || self.mirror.delete(&outer, if_match);
        Ok(self.send(key, Late::Harmful, delete).await?)
    }

    fn outer(&self, key: &str) -> String {
        join_key(self.table, key)
    }
}

/// How many stages it takes until the object that the first one deletes is put back.
fn offline_stages(redo: &[Stage]) -> usize {
    let Some([Write::Delete { key, .. }]) = redo.first().map(|stage| &stage.writes[..]) else {
        return 0;
    };
    let puts_it = |write: &Write| matches!(write, Write::Put { .. }) && write.key() == key;
    let back = redo.iter().position(|it| it.writes.iter().any(puts_it));
    back.map_or(0, |stage| stage + 1)
}
