//! Waiting out an earlier holder's delete, where it could take a file that the source made again.
//!
//! Hudi reuses a name when it runs a compaction again or is downgraded, and Paimon when it rolls
//! back to a tag. If the bytes are the same too, a delete's condition does not tell the files apart.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::Time;
use crate::format::plan::{Plan, Write};
use crate::pass::table::Pass;
use crate::pass::writer::Halt;
use crate::problem::Result;
use crate::storage::store::md5_etag;

/// No event tells of the end of the wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Keys that a late delete could take, each with the end of that danger.
pub(super) type Endangered = BTreeMap<String, Time>;

pub(super) struct Wait {
    pub reason: String,
    /// Until the next look.
    pub pause: Duration,
}

impl Pass<'_> {
    /// Takes back the puts that earlier holders of the lease left under way, and learns of their
    /// deletes.
    pub async fn take_over(&mut self) -> Result<(), Halt> {
        let is_in_doubt = self.checkpoint.interrupted || self.checkpoint.has_late_deletes;
        if is_in_doubt && !self.has_taken_over {
            self.late_deletes = self.writer.take_over().await?;
            self.checkpoint.has_late_deletes = !self.late_deletes.is_empty();
        }
        self.has_taken_over = true;
        Ok(())
    }

    /// What the mirror holds and could lose. Ask before planning, as it may go at any moment.
    pub async fn endangered_copies(&self) -> Result<Endangered> {
        if self.late_deletes.is_empty() {
            return Ok(Endangered::new());
        }
        let groups = self.format.metadata_objects(&self.mirror).await?;
        let copies = groups.iter().flatten();
        Ok(copies
            .filter_map(|copy| self.late_deletes.endanger(&copy.key, Some(&copy.etag)))
            .collect())
    }

    /// Why a plan must wait and for how long, if it counts on an object that could still be taken.
    pub async fn wait_for(&self, plan: &Plan, copies: Endangered) -> Result<Option<Wait>> {
        if self.late_deletes.is_empty() {
            return Ok(None);
        }
        let needed = self.needed_by(plan, copies).await?;
        let Some((key, until)) = needed.into_iter().max_by_key(|(_, until)| *until) else {
            return Ok(None);
        };
        let moment = until.format("%F %T UTC");
        Ok((until - self.now()).to_std().ok().map(|left| Wait {
            reason: format!(
                "{key} is needed again, and an interrupted pass's delete of it can land until {moment}"
            ),
            pause: left.min(LONGEST_PAUSE),
        }))
    }

    /// The endangered objects that a plan writes, points at, or leaves because the source has them.
    async fn needed_by(&self, plan: &Plan, mut copies: Endangered) -> Result<Endangered> {
        let (late, mut needed) = (&self.late_deletes, Vec::new());
        for write in plan.writes() {
            match write {
                Write::Put { key, bytes, .. } => {
                    needed.extend(late.endanger(key, Some(&md5_etag(bytes))));
                    let is_target =
                        |copy: &String, _: &mut _| self.format.points_at(key, bytes, copy);
                    needed.extend(copies.extract_if(.., is_target));
                }
                // The source's ETag does not say which one the copy gets.
                Write::Copy(from) => needed.extend(late.endanger(&from.key, None)),
                Write::Delete { .. } => {}
                _ => continue,
            }
            copies.remove(write.key());
        }
        for (key, until) in copies {
            if self.source.head(&key).await?.is_some() {
                needed.push((key, until));
            }
        }
        Ok(needed.into_iter().collect())
    }
}
