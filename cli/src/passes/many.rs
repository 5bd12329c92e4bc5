//! Settling many tables at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakemirror_engine::{Depth, Location};
use tokio::task::JoinSet;

use super::results::{Summary, TableResult};
use super::runner::Runner;
use crate::progress::Progress;
use lakemirror_engine::fleet::Target;

pub struct Passes {
    runner: Runner,
    progress: Arc<Progress>,
    running: JoinSet<TableResult>,
    /// Ended, and not yet printed.
    ended: Vec<TableResult>,
    /// By mirror and format.
    started: BTreeSet<(Location, String)>,
}

fn identity(target: &Target) -> (Location, String) {
    (target.mirror(), target.table.format.clone())
}

impl Passes {
    pub fn new(runner: &Runner, progress: Progress) -> Self {
        let (mut runner, progress) = (runner.clone(), Arc::new(progress));
        runner.engine = runner.engine.with_observer(progress.clone());
        Self {
            runner,
            progress,
            running: JoinSet::new(),
            ended: Vec::new(),
            started: BTreeSet::new(),
        }
    }

    /// Leaves out those that were started before.
    pub fn start(&mut self, targets: Vec<Target>) {
        for target in targets {
            if self.started.insert(identity(&target)) {
                let runner = self.runner.clone();
                let settled = async move { runner.settle(&target, Depth::Full).await };
                self.running.spawn(settled);
            }
        }
    }

    /// Makes `targets` the only tables. One that was started and is not among them has gone or has
    /// another format: its pass is awaited, so that it holds no lease, and goes unreported.
    pub async fn complete(&mut self, targets: Vec<Target>) {
        let wanted: BTreeSet<_> = targets.iter().map(identity).collect();
        while !self.started.is_subset(&wanted)
            && let Some(result) = self.next_to_end().await
        {
            let identity = (result.mirror.clone(), result.format.clone());
            match wanted.contains(&identity) {
                true => self.ended.push(result),
                false => drop(self.started.remove(&identity)),
            }
        }
        self.start(targets);
    }

    /// Prints each table as it ends.
    pub async fn finish(mut self, summary: &mut Summary) {
        let (output, total) = (self.runner.app.output.clone(), self.started.len());
        let mut ended = std::mem::take(&mut self.ended).into_iter();
        for done in 0..total {
            self.progress.tables(done, total);
            let result = match ended.next() {
                Some(result) => Some(result),
                None => self.next_to_end().await,
            };
            if let Some(result) = result.as_ref().filter(|it| it.is_no_table) {
                result.print_no_table(&output);
            } else if let Some(result) = result {
                if output.json || result.is_news() {
                    result.print(&output);
                }
                result.print_problems(&output);
                summary.add(&result);
            }
        }
        self.progress.finish();
    }

    async fn next_to_end(&mut self) -> Option<TableResult> {
        let joined = self.running.join_next().await?;
        Some(joined.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())))
    }
}
