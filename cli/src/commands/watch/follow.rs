//! Following the tables of a subscription, and looking for new ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakemirror_engine::fleet::{PARALLEL_TABLES, Polling, Survey, Target};
use lakemirror_engine::history::parse_digits;
use lakemirror_engine::{Depth, Subscription, Table, TableState, Time, Totals};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::board::Board;
use super::cadence::Cadence;
use super::events::Bells;
use super::meter::Meter;
use crate::clock::now;
use crate::human;
use crate::passes::{Runner, TableResult};

/// A slow search for new tables runs less often, and takes at most a tenth of the time.
const SEARCH_REST: u32 = 10;

#[derive(Clone)]
pub struct Watcher {
    pub runner: Runner,
    pub cadence: Cadence,
    pub board: Arc<Board>,
    pub meter: Meter,
    pub bells: Arc<Bells>,
    checks: Arc<Semaphore>,
}

impl Watcher {
    pub fn new(mut runner: Runner, cadence: Cadence) -> Self {
        let board = Arc::new(Board::default());
        runner.engine = runner.engine.with_observer(board.clone());
        Self {
            runner,
            cadence,
            board,
            meter: Meter::default(),
            bells: Arc::default(),
            checks: Arc::new(Semaphore::new(PARALLEL_TABLES)),
        }
    }

    /// Gives each table a task of its own, so that a slow one delays no other.
    pub async fn watch(&self, subscription: Arc<Subscription>, survey: Survey) {
        let Runner { app, stop, .. } = &self.runner;
        let Survey {
            mut tables,
            mut problems,
            ..
        } = survey;
        app.output.note(format_args!(
            "Watching {} under {}, and looking for new ones. Stop with Ctrl-C.",
            human::count(tables.len(), "table"),
            subscription.source
        ));
        let (mut followed, mut followers) = (BTreeMap::new(), JoinSet::new());
        let (mut reported, mut rest) = (Vec::new(), Duration::ZERO);
        let new_table = self.bells.of(&subscription, None);
        let (searcher, tally) = self.meter.attach(&app.stateless);
        loop {
            for Table { path, format } in tables {
                if followed.insert(path.clone(), format.clone()).is_none() {
                    let (subscription, table) = (subscription.clone(), Table { path, format });
                    followers.spawn(self.clone().follow(Target {
                        subscription,
                        table,
                    }));
                }
            }
            let new = problems.iter().filter(|it| !reported.contains(*it));
            new.for_each(|problem| app.output.error(problem));
            reported = problems;

            stop.sleep(rest).await;
            tokio::select! {
                _ = stop.sleep(self.cadence.shortest_rest().saturating_sub(rest)) => {}
                () = new_table.notified() => {}
            }
            stop.unless_stopped(self.cadence.turn(tally.take_bill()))
                .await;
            while let Some(ended) = followers.try_join_next() {
                followed
                    .remove(&ended.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())));
            }
            let (started, search) = (
                Instant::now(),
                searcher.tables_in_source(&subscription, &followed),
            );
            (tables, problems) = match stop.unless_stopped(search).await {
                Some(Ok(found)) => (found.tables, found.problems),
                Some(Err(problem)) => (Vec::new(), vec![problem]),
                None => break,
            };
            rest = started.elapsed() * SEARCH_REST;
        }
        followers.join_all().await;
    }

    /// Runs until a signal, or until a table that was never mirrored goes away. Returns its path.
    async fn follow(mut self, mut target: Target) -> String {
        let tally;
        (self.runner.engine, tally) = self.meter.attach(&self.runner.engine);
        self.board.add(&target, tally.clone());
        let Runner { engine, stop, .. } = &self.runner;
        let mut last: Option<TableResult> = None;
        let (mut depth, mut polling) = (Some(Depth::Full), Polling::default());
        let mut changed = now();
        let bell = (self.bells).of(&target.subscription, Some(&target.table.path));
        loop {
            if let Some(depth) = depth {
                let mut result = self.runner.settle(&target, depth).await;
                result.time = Some(now());
                self.report(&result, last.as_ref());
                self.board.passed(&target, &result);
                let has_worked = result.totals != Totals::default();
                match last {
                    None => changed = last_commit_time(&result),
                    Some(_) if has_worked => changed = now(),
                    Some(_) => {}
                }
                // Only asking in vain is paid for with a rest.
                if last.is_none() || has_worked || result.scrub.is_some() {
                    tally.take_bill();
                }
                let is_stuck = result.problem.is_some() || result.is_no_table;
                polling.passed(depth, is_stuck || result.state == TableState::Promoted);
                if is_stuck {
                    match engine
                        .detect(&target.subscription, &target.table.path)
                        .await
                    {
                        Ok(Some(format)) => format.clone_into(&mut target.table.format),
                        Ok(None)
                            if result.generation == 0
                                && engine.state.forget(&target.mirror()).await.is_ok() =>
                        {
                            self.board.remove(&target.mirror());
                            break;
                        }
                        _ => {}
                    }
                }
                last = Some(result);
            }
            let poll = async {
                let idle_for = (now() - changed).to_std().unwrap_or_default();
                let is_settled = last
                    .as_ref()
                    .is_some_and(|it| it.state == TableState::InSync);
                tokio::select! {
                    () = self.cadence.rest(tally.take_bill(), idle_for) => {}
                    () = self.cadence.retry(), if !is_settled => {}
                    () = bell.notified() => return Some(Depth::Event),
                }
                let _slot = self.checks.acquire().await;
                polling.poll(engine, &target).await
            };
            match stop.unless_stopped(poll).await {
                Some(due) => depth = due,
                None => break,
            }
            if depth == Some(Depth::Event) {
                self.board.fell_behind(&target.mirror());
            }
        }
        target.table.path
    }

    /// Prints only what has changed since the last pass.
    fn report(&self, result: &TableResult, last: Option<&TableResult>) {
        let output = &self.runner.app.output;
        if result.is_no_table {
            if last.is_none() {
                result.print_no_table(output);
            }
            return;
        }
        let same =
            last.is_some_and(|last| (last.state, &last.problem) == (result.state, &result.problem));
        let has_scrubbed = result
            .scrub
            .as_ref()
            .is_some_and(|it| it.finished.is_some());
        if !same || result.totals != Totals::default() || has_scrubbed {
            result.print(output);
        }
        if !same || last.is_some_and(|last| last.warnings != result.warnings) {
            result.print_problems(output);
        }
    }
}

/// A table whose last commit has no time in its name counts as idle until it changes.
fn last_commit_time(result: &TableResult) -> Time {
    let named = result.last_instant.as_deref().and_then(parse_digits);
    // A writer whose clock runs ahead of UTC names a time that is still to come.
    named.unwrap_or(Time::UNIX_EPOCH).min(now())
}
