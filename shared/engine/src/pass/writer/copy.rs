//! Copying one object: on the server, in parts, or through this process.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Writer;
use super::halt::{Halt, Unsent};
use super::send::Late;
use crate::engine::UPLOAD_MEMORY;
use crate::storage::location::Location;
use crate::storage::store::{ReadStore, StoreError, StoreErrorKind, StoreResult, Transfer};

/// From this size, asking whether the mirror has a file costs little beside copying it again.
const WORTH_ASKING: u64 = 32 << 20;

fn origin_changed(object: Location) -> StoreError {
    let detail = "it is gone or has changed";
    StoreError::new(StoreErrorKind::OriginChanged, "copy", object, detail)
}

/// The object's true size and ETag.
async fn pin(origin: &dyn ReadStore, from: &Transfer) -> StoreResult<Transfer> {
    match origin.head(&from.key).await? {
        Some(now) if from.etag.as_ref().is_none_or(|etag| *etag == now.etag) => Ok((&now).into()),
        _ => Err(origin_changed(origin.location().join(&from.key))),
    }
}

impl Writer<'_> {
    /// Whether an earlier pass made this copy. A plan that goes by a commit's metadata names all its
    /// files each time, and would never end if they take longer than one pass has.
    pub(super) async fn has_already(&self, from: &Transfer) -> Result<bool, Halt> {
        let is_worth_asking = from.etag.is_none() && from.size >= WORTH_ASKING;
        let Some(source) = self.source.as_deref().filter(|_| is_worth_asking) else {
            return Ok(false);
        };
        let key = self.outer(&from.key);
        let copy = self.send(&from.key, Late::Invisible, || self.mirror.head(&key));
        let Some(copy) = copy.await? else {
            return Ok(false);
        };
        let original = self.send(&from.key, Late::Invisible, || source.head(&key));
        Ok((original.await?).is_some_and(|original| !original.may_differ_from(&copy)))
    }

    pub(super) async fn copy_within(&self, from: &Transfer, to: &str) -> Result<(), Halt> {
        Ok((self.copy(self.mirror.as_ref(), from, to, Late::Harmful)).await?)
    }

    pub(super) async fn copy_from_source(&self, from: &Transfer, to: &str) -> Result<(), Halt> {
        let late = match to == from.key && self.format.is_some_and(|it| it.is_write_once(to)) {
            true => Late::SameBytes,
            false => Late::Harmful,
        };
        self.fetch(from, to, late).await
    }

    pub(super) async fn fetch(&self, from: &Transfer, to: &str, late: Late) -> Result<(), Halt> {
        let missing = || Halt::Missing(vec![from.key.clone()]);
        let source = self.source.as_deref().ok_or_else(missing)?;
        match self.copy(source, from, to, late).await {
            Err(Unsent::Failed(it)) if it.kind == StoreErrorKind::OriginChanged => Err(missing()),
            copied => Ok(copied?),
        }
    }

    async fn copy(
        &self,
        origin: &dyn ReadStore,
        from: &Transfer,
        to: &str,
        late: Late,
    ) -> Result<(), Unsent> {
        let mut from = Transfer {
            key: self.outer(&from.key),
            ..from.clone()
        };
        if !self.mirror.copies_from(origin.location()) {
            return self.stream(origin, &from, to, late).await;
        }
        if let Some(copier) = self.mirror.part_copier()
            && copier.part_length(from.size).is_some()
        {
            from = (self.send(to, Late::Invisible, || pin(origin, &from))).await?;
            if let Some(length) = copier.part_length(from.size) {
                let whole = (origin.location(), &from);
                return Box::pin(self.copy_in_parts(copier, whole, length, to, late)).await;
            }
        }
        let (key, was_unanswered) = (self.outer(to), AtomicBool::new(false));
        let attempt = || async {
            let mut from = from.clone();
            // A store times a copy by its size, which metadata may have understated.
            if from.etag.is_none() && was_unanswered.load(Ordering::Relaxed) {
                from = pin(origin, &from).await?;
            }
            let copied = self.mirror.copy(origin.location(), &from, &key).await;
            copied.inspect_err(|error| {
                let is_unanswered = error.kind == StoreErrorKind::OutcomeUnknown;
                was_unanswered.fetch_or(is_unanswered, Ordering::Relaxed);
            })
        };
        self.send(to, late, attempt).await
    }

    async fn stream(
        &self,
        origin: &dyn ReadStore,
        from: &Transfer,
        to: &str,
        late: Late,
    ) -> Result<(), Unsent> {
        // Taken before the download opens, which would otherwise stand idle and be closed.
        let bytes = u32::try_from(self.mirror.upload_memory(from.size)).unwrap_or(u32::MAX);
        let memory = &self.engine.upload_memory;
        let _memory = memory.acquire_many(bytes.min(UPLOAD_MEMORY)).await;
        let key = self.outer(to);
        let attempt = || async {
            match origin.get(&from.key).await? {
                Some(it) if (from.etag.as_ref()).is_none_or(|etag| *etag == it.object.etag) => {
                    self.mirror.upload(&key, it).await
                }
                _ => Err(origin_changed(origin.location().join(&from.key))),
            }
        };
        self.send(to, late, attempt).await
    }
}
