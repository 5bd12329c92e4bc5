//! Getting one request through: in its turn, at the store's pace, and again if that is safe.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Writer;
use super::halt::{Halt, Unsent};
use crate::clock::Time;
use crate::engine::{Budget, LEASE_MARGIN};
use crate::storage::retry::Backoff;
use crate::storage::store::{StoreError, StoreErrorKind, StoreResult};

/// A write-once file is given up after this many attempts without an answer.
const MOST_UNANSWERED: usize = 4;

/// What it would do if a request that got no answer took effect later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Late {
    /// It could undo a later write, so it is never sent again.
    Harmful,
    /// It brings the bytes that a second attempt brings. Once that has landed, the first can harm
    /// only a later write to the same key, which waits: see [`Unanswered::bar`].
    SameBytes,
    /// No reader could tell.
    Invisible,
}

/// The writes that may still land, by key, each with the moment from which it cannot.
#[derive(Default)]
pub(super) struct Unanswered(Mutex<BTreeMap<String, (Time, StoreError)>>);

impl Unanswered {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, (Time, StoreError)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Halts if a late copy could land on `key`, and so bring back what is about to be removed.
    pub fn bar(&self, key: &str, now: Time) -> Result<(), Halt> {
        match self.all().get(key) {
            Some((quiet_at, error)) if now < *quiet_at => Err(error.clone().into()),
            _ => Ok(()),
        }
    }
}

/// When to stop waiting for answers, so that the pass can still record how far it came.
fn cut_off(budget: &Budget) -> Option<Time> {
    let (stop_at, deadline) = (budget.stop_at?, budget.lease.expires? - LEASE_MARGIN);
    (stop_at < deadline).then(|| stop_at + (deadline - stop_at) * 2 / 3)
}

impl Writer<'_> {
    /// The moment from which nothing that this writer sent can land, if that is still to come.
    pub(crate) fn quiet_at(&self) -> Option<Time> {
        let last = self.unanswered.all().values().map(|(at, _)| *at).max();
        last.filter(|at| *at > self.engine.clock.now())
    }

    /// `key` is relative to the table.
    pub(super) async fn send<T, F>(
        &self,
        key: &str,
        late: Late,
        request: impl Fn() -> F,
    ) -> Result<T, Unsent>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let _slot = self.engine.write_slots.acquire().await;
        let (mut backoff, mut unanswered) = (Backoff::new(key), Vec::new());
        let unsent = loop {
            let error = match self.attempt(key, late, 1, request(), |_| 0).await {
                Ok(output) => return Ok(output),
                Err(Unsent::Failed(error)) => error,
                Err(spent) => break spent,
            };
            let may_repeat = match error.kind {
                StoreErrorKind::OutcomeUnknown => {
                    unanswered.push(error.clone());
                    late == Late::SameBytes && unanswered.len() < MOST_UNANSWERED
                }
                kind => kind == StoreErrorKind::Transient,
            };
            if !(may_repeat && backoff.pause().await) {
                break Unsent::Failed(error);
            }
        };
        // No attempt is known to have landed, so a late one would bring a file that no plan knows of.
        Err(unanswered.pop().map_or(unsent, Unsent::Failed))
    }

    /// Deletes keys that are relative to the mirror's root. Only those that are refused go again.
    pub(super) async fn delete_all(&self, mut keys: Vec<String>) -> Result<(), Unsent> {
        let _slot = self.engine.write_slots.acquire().await;
        let spread = keys.first().cloned().unwrap_or_default();
        let mut backoff = Backoff::new(&spread);
        while !keys.is_empty() {
            let batch: Vec<String> = keys.drain(..keys.len().min(self.pace.batch())).collect();
            let request = self.mirror.try_delete_many(&batch);
            let sent = self.attempt("", Late::Harmful, batch.len(), request, Vec::len);
            let error = match sent.await {
                Ok(refused) if refused.len() < batch.len() => {
                    backoff = Backoff::new(&spread);
                    keys.extend(refused);
                    continue;
                }
                Ok(_) => {
                    let object = self.mirror.location().join(&spread);
                    let detail = "the store keeps asking to slow down";
                    StoreError::new(StoreErrorKind::Transient, "delete", object, detail)
                }
                Err(Unsent::Failed(error)) if error.kind == StoreErrorKind::Transient => error,
                Err(unsent) => return Err(unsent),
            };
            if !backoff.pause().await {
                return Err(error.into());
            }
            keys.extend(batch);
        }
        Ok(())
    }

    /// Sends a request of `keys` writes once, and `refused` counts those that its answer turns away.
    /// The budget is checked last, so that a stalled pass cannot outlive its lease.
    async fn attempt<T>(
        &self,
        key: &str,
        late: Late,
        keys: usize,
        request: impl Future<Output = StoreResult<T>>,
        refused: fn(&T) -> usize,
    ) -> Result<T, Unsent> {
        let admission = self.pace.admit(keys).await;
        if self.is_spent() {
            return Err(Unsent::BudgetSpent);
        }
        let clock = &self.engine.clock;
        let left = cut_off(self.budget).and_then(|at| (at - clock.now()).to_std().ok());
        let answer = match left {
            Some(left) => tokio::time::timeout(left, request).await,
            None => Ok(request.await),
        };
        let mut answer = answer.unwrap_or_else(|_| {
            let (kind, object) = (StoreErrorKind::OutcomeUnknown, self.reader().url(key));
            Err(StoreError::new(kind, "write", object, "no answer in time"))
        });
        match &mut answer {
            Ok(output) => {
                let refused = refused(output).min(keys);
                self.pace.note(admission, keys - refused, refused);
            }
            Err(error) => match error.kind {
                StoreErrorKind::Transient => self.pace.note(admission, 0, keys),
                StoreErrorKind::OutcomeUnknown if late == Late::Invisible => {
                    error.kind = StoreErrorKind::Transient;
                }
                StoreErrorKind::OutcomeUnknown => {
                    let entry = (clock.now() + LEASE_MARGIN, error.clone());
                    self.unanswered.all().insert(key.to_owned(), entry);
                }
                _ => {}
            },
        }
        Ok(answer?)
    }
}
