//! Settling one table.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::fleet::{PARALLEL_TABLES, Settling, Target, Turn};
use lakemirror_engine::state::Lease;
use lakemirror_engine::{Depth, Engine, Outcome, Problem, Report};
use tokio::sync::Semaphore;

use super::lease::owner;
use super::results::TableResult;
use crate::app::App;
use crate::clock::now;
use crate::exit::Result;
use crate::flags::Pace;
use crate::stop::Stop;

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
        let mut settling = Settling::new(self.wait);
        while let Some(report) = self.pass(target, depth, &settling).await {
            result.add(&report);
            let Turn::Again {
                pause,
                is_worth_telling,
            } = settling.after(&report, now())
            else {
                if let Outcome::Busy(lease) = &report.outcome {
                    result.problem = Some(self.busy(target, lease));
                }
                return result;
            };
            if is_worth_telling {
                let reason = result.progress.as_deref().unwrap_or("waiting");
                let name = target.name();
                self.app.output.note(format_args!("{name}: {reason}"));
            }
            self.stop.sleep(pause).await;
        }
        result.progress = Some("stopped by a signal".to_owned());
        result
    }

    /// `None` once a signal has come.
    async fn pass(&self, target: &Target, depth: Depth, settling: &Settling) -> Option<Report> {
        let slots = match depth {
            Depth::Event => &self.event_passes,
            _ => &self.full_passes,
        };
        let _slot = self.stop.unless_stopped(slots.acquire()).await?;
        let mut budget = settling.budget(&self.engine, target.subscription.scope, owner());
        budget.stop = self.stop.flag.clone();
        Some(self.engine.pass(&target.request(depth), &budget).await)
    }

    fn busy(&self, target: &Target, lease: &Lease) -> Problem {
        let remedy = match lease.expires {
            None if self.engine.state.is_shared() => format!(
                "Let that run finish; if it is gone, run `{}`",
                self.app.command_line("unlock", &[&target.mirror()])
            ),
            _ => "Let that run finish, or give a longer --wait".to_owned(),
        };
        let cause = format!("its lease is held by {}", lease.owner);
        Problem::refused(target.mirror(), cause, remedy)
    }
}
