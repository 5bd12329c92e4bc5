//! Backing off from a store that asks for it.

use std::time::Duration;

use tokio::time::Instant;

use crate::storage::store::{StoreErrorKind, StoreResult};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The longest pause is this many times the first.
const MOST_GROWTH: u32 = 20;
/// The sum of a request's pauses, and so the longest outage that it sits out.
const OUTAGE: Duration = Duration::from_secs(20);
/// Ends the attempts of a request that itself takes long to fail.
const LONGEST_TRYING: Duration = Duration::from_secs(120);

/// The pauses between the attempts at one request.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
    paused: Duration,
    began: Instant,
}

impl Backoff {
    /// `key` spreads the pauses, so that throttled requests do not all return together.
    pub fn new(key: &str) -> Self {
        let spread = key
            .bytes()
            .fold(0u8, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte));
        let first = FIRST_PAUSE + FIRST_PAUSE * u32::from(spread) / 255;
        Self {
            next: first,
            longest: first * MOST_GROWTH,
            paused: Duration::ZERO,
            began: Instant::now(),
        }
    }

    /// Waits for the next attempt. `false`, at once, if there is to be none.
    pub async fn pause(&mut self) -> bool {
        if self.paused >= OUTAGE || self.began.elapsed() >= LONGEST_TRYING {
            return false;
        }
        tokio::time::sleep(self.next).await;
        self.paused += self.next;
        self.next = self.longest.min(self.next * 2);
        true
    }
}

/// Sends a request again while it fails in a way that is known to be over.
pub(crate) async fn retrying<T, F>(key: &str, request: impl Fn() -> F) -> StoreResult<T>
where
    F: Future<Output = StoreResult<T>>,
{
    let mut backoff = Backoff::new(key);
    loop {
        match request().await {
            Err(error) if error.kind == StoreErrorKind::Transient => {
                tracing::debug!(%error, "backing off");
                if !backoff.pause().await {
                    return Err(error);
                }
            }
            result => return result,
        }
    }
}
