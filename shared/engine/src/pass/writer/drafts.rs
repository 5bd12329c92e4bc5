//! Puts that the lease's next holder can take back, if their requests are still under way.
//!
//! A condition alone does not stop a late put: its key can be absent again, or hold the same bytes
//! again. A copy of a draft has the same condition, and also fails once the draft is gone.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::send::Late;
use super::{Halt, Writer};
use crate::storage::location::Service;
use crate::storage::reserved;
use crate::storage::store::{Condition, Transfer};

/// The keys of the drafts and notices that this writer may have made, and not yet removed.
#[derive(Default)]
pub(super) struct Drafts(Mutex<BTreeSet<String>>);

impl Drafts {
    pub fn keys(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer<'_> {
    /// From now on, a plan's conditional puts go by way of a draft, if the lease can be outlived.
    /// Only S3 is known to take a condition on a copy.
    pub(crate) fn use_drafts(&mut self) {
        let is_s3 = *self.mirror.location().service() == Service::S3;
        self.drafts = (is_s3 && self.budget.lease.expires.is_some()).then(Drafts::default);
    }

    /// Removes this writer's drafts. That waits for the end of a plan, so as to delay no commit.
    pub(crate) async fn discard_drafts(&self) -> Result<(), Halt> {
        if let Some(drafts) = &self.drafts {
            let made = drafts.keys().clone();
            self.remove_own(made).await?;
            drafts.keys().clear();
        }
        Ok(())
    }

    pub(super) async fn put_revocably(
        &self,
        key: &str,
        bytes: &Bytes,
        condition: &Condition,
    ) -> Result<(), Halt> {
        let drafts = self.drafts.as_ref();
        if let Some(drafts) = drafts.filter(|_| *condition != Condition::Always) {
            let draft = reserved::draft(key);
            drafts.keys().insert(draft.clone());
            let from = Transfer {
                key: self.outer(&draft),
                size: bytes.len() as u64,
                etag: Some(self.put(&draft, bytes.clone(), &Condition::Always).await?),
            };
            let to = self.outer(key);
            let copy = || self.mirror.copy_if(&from, &to, condition);
            if self.send(key, Late::Harmful, copy).await? {
                return Ok(());
            }
        }
        self.put(key, bytes.clone(), condition).await.map(drop)
    }
}
