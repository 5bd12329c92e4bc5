//! Finding the rate of writes that a store takes.
//!
//! Writes go out unpaced until the store refuses a good share of them. The rate then falls with
//! each burst of refusals and climbs with each write that is taken, so it stays just under the limit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::storage::location::Location;

/// Rates are in keys a second.
const FIRST_RATE: f64 = 1000.0;
/// Refusals that go on at this rate are not of our making, and each request backs off by itself.
const LOWEST_RATE: f64 = 100.0;
/// Above what S3 gives one partition.
const UNPACED_FROM: f64 = 5000.0;
const CUT: f64 = 0.7;
/// What each key that is taken adds to the rate, which so grows by a quarter in a second.
const CLIMB: f64 = 0.25;
/// Refusals below this share of the keys taken are noise.
const TOLERATED_SHARE: f64 = 0.05;
/// This many refusals beyond that share cut the rate.
const BURST: f64 = 8.0;
/// Time that went unused can be made up for this long, as timers are coarse. A batch holds as much.
const SLACK: Duration = Duration::from_millis(50);

/// One pace for each mirror's root, shared by its tables.
#[derive(Default)]
pub(crate) struct Paces(Mutex<BTreeMap<Location, Arc<Pace>>>);

impl Paces {
    pub fn of(&self, root: &Location) -> Arc<Pace> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(root.clone()).or_default().clone()
    }
}

#[derive(Default)]
pub(crate) struct Pace {
    rate: Mutex<Rate>,
    /// When the next write may start. Writes wait for it in turn, so a new rate holds for them all.
    turnstile: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Rate {
    limit: Option<f64>,
    excess_refusals: f64,
    cuts: u64,
}

/// Leave to send. The answer to what was sent before a cut says nothing of the new rate.
pub(crate) struct Admission {
    cuts: u64,
}

impl Pace {
    fn rate(&self) -> MutexGuard<'_, Rate> {
        self.rate.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The most keys that one request should hold.
    pub fn batch(&self) -> usize {
        let limit = self.rate().limit;
        limit.map_or(usize::MAX, |limit| (limit * SLACK.as_secs_f64()) as usize)
    }

    pub async fn admit(&self, keys: usize) -> Admission {
        let limit = || self.rate().limit;
        if limit().is_some() {
            let mut next = self.turnstile.lock().await;
            let now = Instant::now();
            let earliest = now.checked_sub(SLACK).unwrap_or(now);
            let start = next.map_or(now, |next| next.max(earliest));
            if start > now {
                tokio::time::sleep_until(start).await;
            }
            *next = limit().map(|limit| start + Duration::from_secs_f64(keys as f64 / limit));
        }
        let cuts = self.rate().cuts;
        Admission { cuts }
    }

    pub fn note(&self, admission: Admission, taken: usize, refused: usize) {
        let mut rate = self.rate();
        if admission.cuts != rate.cuts {
            return;
        }
        let excess = rate.excess_refusals + refused as f64 - taken as f64 * TOLERATED_SHARE;
        if excess < BURST {
            rate.excess_refusals = excess.max(0.0);
            let higher = rate.limit.map(|limit| limit + taken as f64 * CLIMB);
            rate.limit = higher.filter(|limit| *limit < UNPACED_FROM);
            return;
        }
        let lower = (rate.limit).map_or(FIRST_RATE, |limit| LOWEST_RATE.max(limit * CUT));
        tracing::debug!(writes_a_second = lower, "slowing down");
        *rate = Rate {
            limit: Some(lower),
            excess_refusals: 0.0,
            cuts: rate.cuts + 1,
        };
    }
}
