//! When a table is next asked for changes.
//!
//! Asking a bucket costs money, and most tables of a large lake are idle. Those take turns within
//! one budget, while a table that has changed lately is asked as often as it needs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cost::Requests;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_WITH_EVENTS: Duration = Duration::from_secs(3600);
const RETRY_WITH_EVENTS: Duration = Duration::from_secs(10);
/// What all turns together may cost.
const DOLLARS_A_MONTH: f64 = 300.0;
const MONTH: Duration = Duration::from_secs(30 * 86_400);
/// A table rests for at most a tenth of the time since it last changed.
const IDLE_SHARE: u32 = 10;

#[derive(Clone)]
pub enum Cadence {
    /// `--every` was given.
    Fixed(Duration),
    /// Events announce changes, and asking only makes up for one that was lost.
    Announced,
    /// The moment up to which the budget is spent. Its lock is granted in the order of asking.
    Shared(Arc<Mutex<Instant>>),
}

impl Cadence {
    pub fn new(every: Option<Duration>) -> Self {
        let shared = || Self::Shared(Arc::new(Mutex::new(Instant::now())));
        every.map_or_else(shared, Self::Fixed)
    }

    pub fn shortest_rest(&self) -> Duration {
        match self {
            Self::Fixed(every) => *every,
            Self::Announced => REST_WITH_EVENTS,
            Self::Shared(_) => SHORTEST_REST,
        }
    }

    /// Ends the long rest of a table that is not in sync, as no event tells when its fault is over.
    pub async fn retry(&self) {
        match self {
            Self::Announced => sleep(RETRY_WITH_EVENTS).await,
            Self::Fixed(_) | Self::Shared(_) => std::future::pending().await,
        }
    }

    /// Waits for a table's next check. `bill` is what the last one took without finding anything.
    pub async fn rest(&self, bill: Requests, idle_for: Duration) {
        let longest = sleep(idle_for / IDLE_SHARE);
        sleep(self.shortest_rest()).await;
        tokio::select! {
            biased;
            () = longest => {}
            () = self.turn(bill) => {}
        }
    }

    /// Waits until the budget can pay `bill`.
    pub async fn turn(&self, bill: Requests) {
        let Self::Shared(spent_until) = self else {
            return;
        };
        if bill.total() > 0 {
            let mut spent_until = spent_until.lock().await;
            // A second that went unused is kept, so that a few tables never wait for each other.
            let start = (*spent_until).max(Instant::now() - SHORTEST_REST);
            let end = start + MONTH.mul_f64(bill.dollars() / DOLLARS_A_MONTH);
            sleep_until(end).await;
            *spent_until = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const DAY: Duration = Duration::from_secs(86_400);

    fn bill(list: u64, get: u64) -> Requests {
        Requests {
            list,
            get,
            ..Requests::default()
        }
    }

    /// How often each table is checked in an hour of tokio's paused clock.
    async fn checks(cadence: Cadence, tables: Vec<(Requests, Duration)>) -> Vec<u32> {
        let end = Instant::now() + HOUR;
        let mut followers = Vec::new();
        for (bill, idle_for) in tables {
            let cadence = cadence.clone();
            followers.push(tokio::spawn(async move {
                let mut checks = 0;
                while (tokio::time::timeout_at(end, cadence.rest(bill, idle_for)).await).is_ok() {
                    checks += 1;
                }
                checks
            }));
        }
        futures::future::try_join_all(followers).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn idle_tables_share_one_budget_fairly_whatever_a_check_costs() {
        for bill in [bill(1, 1), bill(5, 0)] {
            let checks = checks(Cadence::new(None), vec![(bill, DAY); 2000]).await;
            let dollars = f64::from(checks.iter().sum::<u32>()) * bill.dollars() * 720.0;
            assert!((295.0..301.0).contains(&dollars), "{dollars}");
            assert!(checks.iter().max().unwrap() - checks.iter().min().unwrap() <= 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_table_and_a_folder_wait_for_no_turn() {
        let mut tables = vec![(bill(1, 1), DAY); 2000];
        tables[0].1 = Duration::from_secs(5);
        tables[1].1 = Duration::from_secs(300);
        tables[2].0 = Requests::default();
        let checks = checks(Cadence::new(None), tables).await;
        assert!(checks[0] >= 3599 && checks[2] >= 3599, "{:?}", &checks[..3]);
        assert!((119..=121).contains(&checks[1]), "{}", checks[1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_lake_and_an_explicit_interval_keep_their_pace() {
        let small = checks(Cadence::new(None), vec![(bill(1, 1), DAY); 20]).await;
        assert!(small.iter().all(|it| *it >= 3590), "{small:?}");
        let fixed = Cadence::new(Some(Duration::from_secs(70)));
        let large = checks(fixed, vec![(bill(5, 0), DAY); 2000]).await;
        assert!(large.iter().all(|it| *it == 51));
    }
}
