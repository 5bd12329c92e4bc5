//! A pass's part in a retention: its record in the checkpoint, and the expiry of kept data.

use std::time::Duration;

use crate::format::Depth;
use crate::format::plan::Write;
use crate::mirror::marker::Marker;
use crate::pass::table::Pass;
use crate::pass::writer::Halt;
use crate::problem::Result;
use crate::state::kept::Expiry;
use crate::storage::reserved;
use crate::storage::store::ListRequest;

/// Keeping and expiry look for new commits this often.
pub(super) const SLICE: Duration = Duration::from_secs(2);

impl Pass<'_> {
    /// `marker` has been found to be this table's.
    pub fn retain_as(&mut self, marker: &Marker) -> Result<()> {
        let retention = marker.retention().filter(|_| marker.promoted.is_none());
        // The first round of a pass is the one that can meet what a crash left.
        let may_repeat = self.checkpoint.interrupted && !self.retains;
        self.writer.retain_as(marker, may_repeat)?;
        self.retains = retention.is_some();
        match retention {
            Some(retention) => {
                (self.checkpoint.kept.get_or_insert_default()).set_retention(retention)
            }
            None => self.checkpoint.kept = None,
        }
        self.record_kept();
        Ok(())
    }

    pub fn record_kept(&mut self) {
        let (now, checkpoint) = (self.now(), &mut self.checkpoint);
        if let Some(kept) = &mut checkpoint.kept {
            kept.note_kept(self.writer.take_kept(), now);
            if let Some(commit) = checkpoint
                .last_instant
                .as_ref()
                .filter(|_| !checkpoint.interrupted)
            {
                kept.note_shown(commit, now);
            }
        }
    }

    /// An event's pass never expires anything, so that expiry stays off the live queue.
    pub fn owes_expiry(&self) -> bool {
        let kept = self.checkpoint.kept.as_ref();
        self.retains
            && self.request.depth >= Depth::Full
            && kept.is_some_and(|it| it.is_due(self.now()))
    }

    /// Removes what left the table before the window, for one slice of time. A point inside the
    /// window needs only files that left later, and what was set aside is not looked at.
    pub async fn expire(&mut self) -> Result<(), Halt> {
        let started = self.now();
        self.writer.gives_way_at = None;
        self.record_kept();
        while let Some(kept) = &mut self.checkpoint.kept {
            let mut expiry = kept.expiry.clone().unwrap_or(Expiry {
                started,
                ..Expiry::default()
            });
            let request = ListRequest {
                start_after: expiry.after.clone(),
                ..ListRequest::recursive(reserved::KEPT)
            };
            let page = self.mirror.full_page(&request).await?;
            let mut deletes = Vec::new();
            for object in page.objects {
                match reserved::left_at(&object.key) {
                    Some(left) if left + kept.retention.window <= expiry.started => {
                        kept.note_removal(left);
                        deletes.push(Write::delete(&object.key));
                    }
                    // The pass that keeps a file meanwhile counts it.
                    Some(left) if left <= expiry.started => {
                        expiry.remaining.count(object.size);
                        expiry.oldest = Some(expiry.oldest.map_or(left, |it| it.min(left)));
                    }
                    _ => {}
                }
                expiry.after = Some(object.key);
            }
            self.writer.apply(&deletes, 0).await?;
            let now = self.engine.clock.now();
            if page.next.is_none() {
                kept.finish_expiry(&expiry, now);
                break;
            }
            kept.expiry = Some(expiry);
            if now >= started + SLICE || self.writer.is_spent() {
                break;
            }
        }
        Ok(())
    }
}
