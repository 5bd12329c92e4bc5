//! Running passes until tables settle.

mod many;
mod results;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use lakemirror_engine::state::Lease;
use lakemirror_engine::{Budget, Depth, Engine, Outcome, Problem, Report, Scope, Totals};
use tokio::sync::Semaphore;

use crate::app::{App, now};
use crate::exit::Result;
use crate::finding::{PARALLEL_TABLES, Target};
use crate::flags::Pace;
use crate::state::DYNAMODB;
use crate::stop::Stop;
pub use many::Passes;
pub use results::{Summary, TableResult};

/// How long a pass under an expiring lease may start writes. It bounds the wait after a kill.
const SLICE: Duration = Duration::from_secs(30);
const LONGEST_SLICE: Duration = Duration::from_secs(3600);
/// The time for a request that started at the end of a slice.
const LAST_REQUEST: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Runner {
    pub app: App,
    pub engine: Engine,
    pub stop: Stop,
    wait: Duration,
    /// Two sets of slots, so that first copies never keep new commits waiting.
    full_passes: Arc<Semaphore>,
    event_passes: Arc<Semaphore>,
}

impl Runner {
    pub fn new(app: &App, engine: Engine, pace: Pace) -> Result<Self> {
        let slots = || Arc::new(Semaphore::new(pace.writes().min(PARALLEL_TABLES)));
        Ok(Self {
            app: app.clone(),
            engine: engine.with_concurrency(pace.writes()),
            stop: Stop::on_signal(&app.output)?,
            wait: pace.wait,
            full_passes: slots(),
            event_passes: slots(),
        })
    }

    /// Runs passes until the table settles or fails, a signal comes, or it has waited too long.
    pub async fn settle(&self, target: &Target, depth: Depth) -> TableResult {
        let mut result = TableResult::new(target);
        let (mut slice, mut pause) = (SLICE, FIRST_PAUSE);
        let mut waiting_since = None;
        while let Some(report) = self.pass(target, depth, slice).await {
            result.add(&report);
            let wrote = report.totals != Totals::default();
            let after = match &report.outcome {
                Outcome::Settled | Outcome::Failed => return result,
                Outcome::Unfinished(Duration::ZERO) => {
                    // Planning alone may take longer than a slice.
                    slice = if wrote {
                        slice
                    } else {
                        LONGEST_SLICE.min(slice * 2)
                    };
                    continue;
                }
                // No event will tell this process that the writer is done.
                Outcome::Unfinished(after) => pause.min(*after),
                Outcome::Busy(_) => pause,
            };
            pause = LONGEST_PAUSE.min(pause * 2);
            waiting_since = waiting_since.filter(|_| !wrote);
            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.wait {
                if let Outcome::Busy(lease) = &report.outcome {
                    result.problem = Some(self.busy(target, lease));
                }
                return result;
            }
            if waited < LONGEST_PAUSE && waited + after >= LONGEST_PAUSE {
                let reason = result.progress.as_deref().unwrap_or("waiting");
                let name = target.name();
                self.app.output.note(format_args!("{name}: {reason}"));
            }
            self.stop.sleep(after.min(self.wait - waited)).await;
        }
        result.progress = Some("stopped by a signal".to_owned());
        result
    }

    /// `None` once a signal has come.
    async fn pass(&self, target: &Target, depth: Depth, slice: Duration) -> Option<Report> {
        let slots = match depth {
            Depth::Event => &self.event_passes,
            _ => &self.full_passes,
        };
        let _slot = self.stop.unless_stopped(slots.acquire()).await?;
        // Conditional writes stop a frozen pass in scope `timeline` only, so a replica's lease
        // must not expire. In SQLite every lease ends with its process.
        let expires =
            self.engine.state.kind() == DYNAMODB && target.subscription.scope == Scope::Timeline;
        let mut budget = match expires {
            true => Budget::until(owner(), now() + slice, now() + slice + LAST_REQUEST),
            false => Budget::unlimited(owner()),
        };
        budget.stop = self.stop.flag.clone();
        Some(self.engine.pass(&target.request(depth), &budget).await)
    }

    fn busy(&self, target: &Target, lease: &Lease) -> Problem {
        let remedy = match lease.expires {
            None if self.engine.state.kind() == DYNAMODB => format!(
                "Let that run finish; if it is gone, run `{}`",
                self.app.command_line("unlock", &[&target.mirror()])
            ),
            _ => "Let that run finish, or give a longer --wait".to_owned(),
        };
        let cause = format!("its lease is held by {}", lease.owner);
        Problem::refused(target.mirror(), cause, remedy)
    }
}

/// Unique to one pass, and enough for an operator to find the process.
pub fn owner() -> String {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    static PROCESS: LazyLock<String> = LazyLock::new(|| {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
        let host = host.or_else(|_| std::env::var("HOSTNAME"));
        let host = host.as_deref().map_or("an unknown host", str::trim);
        let started = now().format("%FT%T%.6fZ");
        format!(
            "process {} on {host}, started {started}",
            std::process::id()
        )
    });
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed) + 1;
    format!("{} (pass {serial})", *PROCESS)
}
