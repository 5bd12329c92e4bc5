//! Notices of deletes, for the lease's next holder. A delete cannot be taken back as a draft can,
//! so that holder must know which ones may still land.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Halt, Writer};
use crate::clock::Time;
use crate::format::plan::{Stage, Stages, Write};
use crate::storage::reserved;

/// S3 refuses a request whose signature is older than this.
const LONGEST_FLIGHT: Duration = Duration::from_secs(15 * 60);

/// The deletes that earlier holders of the lease may have sent and never saw answered, by key.
#[derive(Default)]
pub(crate) struct LateDeletes(BTreeMap<String, Vec<LateDelete>>);

struct LateDelete {
    if_match: Option<String>,
    /// It cannot land after this.
    until: Time,
}

impl LateDeletes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key, and until when an object there could be taken. `etag` is `None` if it could be any.
    pub fn endanger(&self, key: &str, etag: Option<&str>) -> Option<(String, Time)> {
        let may_match = |late: &&LateDelete| {
            (late.if_match.as_deref().zip(etag)).is_none_or(|(wanted, etag)| wanted == etag)
        };
        let matching = self.0.get(key)?.iter().filter(may_match);
        Some((key.to_owned(), matching.map(|late| late.until).max()?))
    }

    fn add(&mut self, notice: Vec<Stage>, until: Time) {
        for write in notice.into_iter().flat_map(|stage| stage.writes) {
            if let Write::Delete { key, if_match } = write {
                let of_key = self.0.entry(key).or_default();
                of_key.push(LateDelete { if_match, until });
            }
        }
    }
}

pub(crate) fn is_delete(write: &Write) -> bool {
    matches!(write, Write::Delete { .. })
}

impl Writer<'_> {
    /// Comes before the first delete of `stages`. The notice goes with this writer's drafts.
    pub(crate) async fn give_notice(&self, stages: &[Stage]) -> Result<(), Halt> {
        let lease = &self.budget.lease;
        let (Some(drafts), Some(expires)) = (&self.drafts, lease.expires) else {
            return Ok(());
        };
        let writes = stages.iter().flat_map(|stage| &stage.writes);
        let mut notice = Vec::new();
        notice.together("deletes", writes.filter(|it| is_delete(it)).cloned());
        // One owner may take the lease twice, and must not replace the notice that it left.
        let author = format!("{} {}", lease.owner, self.engine.clock.now());
        let key = reserved::notice(expires + LONGEST_FLIGHT, &author);
        drafts.keys().insert(key.clone());
        self.store_stages(&key, &notice).await
    }

    /// Takes back the puts of every earlier holder of the lease, and reads their notices.
    pub(crate) async fn take_over(&self) -> Result<LateDeletes, Halt> {
        let (mut late, mut outdated) = (LateDeletes::default(), Vec::new());
        if self.drafts.is_none() {
            return Ok(late);
        }
        let now = self.engine.clock.now();
        for left in self.reader().objects(reserved::DRAFTS).await? {
            match reserved::notice_until(&left.key).filter(|until| now < *until) {
                Some(until) => late.add(
                    self.load_stages(&left.key).await?.unwrap_or_default(),
                    until,
                ),
                None => outdated.push(left.key),
            }
        }
        self.remove_own(outdated).await?;
        Ok(late)
    }
}
