//! Keeping the data that leaves a replica. Every delete of a mirror passes here, stored plans' too,
//! so no planner can forget it.

use std::collections::BTreeSet;
use std::sync::{Arc, MutexGuard, PoisonError};

use super::send::Late;
use super::{Halt, Writer};
use crate::format::Format;
use crate::format::plan::Write;
use crate::format::totals::Amount;
use crate::mirror::marker::Marker;
use crate::problem::Result;
use crate::storage::reserved::{self, fingerprint};
use crate::storage::store::Transfer;

#[derive(Default)]
pub(super) struct Keeping {
    /// It tells data from metadata. `None` while nothing is kept.
    format: Option<Arc<dyn Format>>,
    /// An earlier pass may have stopped between a file's copy and its delete.
    may_repeat: bool,
    /// Keys whose present bytes this writer has set aside or kept, or found absent.
    safe: BTreeSet<u128>,
    amount: Amount,
}

impl Writer<'_> {
    fn keeping(&self) -> MutexGuard<'_, Keeping> {
        self.keeping.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, keeps data if the marker says so.
    pub(crate) fn retain_as(&self, marker: &Marker, may_repeat: bool) -> Result<()> {
        let keeps = marker.retention().is_some_and(|it| !it.ended);
        let format = keeps.then(|| self.engine.formats.named(&marker.format).cloned());
        let mut keeping = self.keeping();
        keeping.format = format.transpose()?;
        keeping.may_repeat |= may_repeat;
        Ok(())
    }

    /// What was kept since the last call.
    pub(crate) fn take_kept(&self) -> Amount {
        std::mem::take(&mut self.keeping().amount)
    }

    /// The deletes among `writes` whose files must be kept first.
    pub(crate) fn leaving<'w>(&self, writes: &'w [Write]) -> Vec<&'w Write> {
        let keeping = self.keeping();
        let Some(format) = &keeping.format else {
            return Vec::new();
        };
        let is_leaving = |write: &&Write| {
            matches!(write, Write::Delete { key, .. } if format.is_data(key)
                && !reserved::is_reserved(key)
                && !keeping.safe.contains(&fingerprint(key)))
        };
        writes.iter().filter(is_leaving).collect()
    }

    pub(super) fn note_landed(&self, write: &Write) {
        let mut keeping = self.keeping();
        if keeping.format.is_some() {
            let key = fingerprint(write.key());
            match write {
                Write::SetAside(_) | Write::Retire(_) => keeping.safe.insert(key),
                Write::Copy(_) | Write::Put { .. } | Write::Unstage(_) => keeping.safe.remove(&key),
                _ => false,
            };
        }
    }

    /// Renames the file where the store can, and otherwise copies it. The delete follows either way.
    pub(super) async fn keep(&self, delete: &Write, generation: u32) -> Result<(), Halt> {
        let (mirror, key) = (self.reader(), delete.key());
        if let Some(object) = mirror.head(key).await? {
            // Such a delete fails, and the file stays.
            if matches!(delete, Write::Delete { if_match: Some(etag), .. } if *etag != object.etag)
            {
                return Ok(());
            }
            let from = Transfer::from(&object);
            let (may_repeat, copies) = (
                self.keeping().may_repeat,
                reserved::kept_prefix(generation, &from),
            );
            if !may_repeat || mirror.objects(&copies).await?.is_empty() {
                let to = reserved::kept(generation, &from, self.engine.clock.now());
                self.move_within(&from, &to).await?;
                self.keeping().amount.count(object.size);
            }
        }
        self.keeping().safe.insert(fingerprint(key));
        Ok(())
    }

    async fn move_within(&self, from: &Transfer, to: &str) -> Result<(), Halt> {
        let (key, target) = (self.outer(&from.key), self.outer(to));
        let rename = || self.mirror.rename(&key, &target);
        match self.send(to, Late::Harmful, rename).await? {
            true => Ok(()),
            false => self.copy_within(from, to).await,
        }
    }
}
