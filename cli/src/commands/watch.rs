use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakemirror_engine::{Depth, Problem, ScrubSchedule, Subscription, Table, TableState, Totals};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Failure, Result};
use crate::flags::{Pace, Rules};
use crate::human;
use crate::passes::{Runner, TableResult};
use crate::tables;
use lakemirror_engine::fleet::{PARALLEL_TABLES, Polling, Survey, Target};

const EXAMPLES: &str = "\
Examples:
  lakemirror watch ./lake ./audit
  AWS_ENDPOINT_URL=http://127.0.0.1:9000 lakemirror watch s3://lake s3://standby --every 5s
  lakemirror watch  # follow the subscriptions that the state holds";

/// A slow search for new tables runs less often, and takes at most a tenth of the time.
const SEARCH_REST: u32 = 10;

/// As sync, until stopped: follow commits and pick up new tables
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(Rules::flags().requires("source")))]
pub struct Args {
    /// A table, or any folder or prefix above tables
    #[arg(requires = "mirror")]
    source: Option<String>,
    /// Each table's mirror lies at the same relative path under this
    mirror: Option<String>,
    /// How often each table is checked
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    every: Duration,
    /// How often each replica's data files are compared, at its own time of day; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = human::parse_duration)]
    scrub_every: Duration,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    pace: Pace,
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    match human::parse_duration(text)? {
        Duration::ZERO => Err("give a duration above zero, such as 1s".to_owned()),
        every => Ok(every),
    }
}

pub async fn run(args: Args, app: &App) -> Result {
    let given = args.source.as_deref().zip(args.mirror.as_deref());
    let given = given.map(|(source, mirror)| args.rules.subscription(app, source, mirror));
    let given = given.transpose()?;
    let engine = app
        .engine()
        .await?
        .with_scrubs(ScrubSchedule::every(args.scrub_every));
    let watcher = Watcher {
        runner: Runner::new(app, engine, args.pace)?,
        every: args.every,
        checks: Arc::new(Semaphore::new(PARALLEL_TABLES)),
    };
    let state = watcher.runner.engine.state.as_ref();
    let subscriptions = match given {
        Some(given) => vec![given],
        None => Subscription::load_all(state).await?,
    };
    if subscriptions.is_empty() {
        let remedy = "Give SOURCE and MIRROR, or run `lakemirror subscribe` first";
        let problem = Problem::invalid(app.state_location()?, "it holds no subscription", remedy);
        return Err(Failure::usage(problem));
    }
    let records = watcher.runner.stop.unless_stopped(state.tables());
    let Some(records) = records.await.transpose()? else {
        return Ok(Exit::Success);
    };
    let mut starts = Vec::new();
    for subscription in subscriptions {
        let mut subscription = Arc::new(subscription);
        let survey = async {
            app.check_role(&mut subscription).await;
            tables::survey(app, &records, &subscription).await
        };
        match watcher
            .runner
            .stop
            .unless_stopped(survey)
            .await
            .transpose()?
        {
            Some(survey) => starts.push((subscription, survey)),
            None => return Ok(Exit::Success),
        }
    }
    // A source that was never readable is more likely mistyped than away.
    if starts
        .iter()
        .all(|(_, it)| it.tables.is_empty() && !it.problems.is_empty())
    {
        let problems = starts.iter().flat_map(|(_, survey)| &survey.problems);
        problems.for_each(|problem| app.output.error(problem));
        return Ok(Exit::Trouble);
    }
    let watches = starts
        .into_iter()
        .map(|(it, survey)| watcher.watch(it, survey));
    futures::future::join_all(watches).await;
    Ok(Exit::Success)
}

#[derive(Clone)]
struct Watcher {
    runner: Runner,
    every: Duration,
    checks: Arc<Semaphore>,
}

impl Watcher {
    /// Gives each table a task of its own, so that a slow one delays no other.
    async fn watch(&self, subscription: Arc<Subscription>, survey: Survey) {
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
        let (mut reported, mut rest) = (Vec::new(), self.every);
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
            while let Some(ended) = followers.try_join_next() {
                followed
                    .remove(&ended.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())));
            }
            let (started, search) = (
                Instant::now(),
                app.stateless.tables_in_source(&subscription, &followed),
            );
            (tables, problems) = match stop.unless_stopped(search).await {
                Some(Ok(found)) => (found.tables, found.problems),
                Some(Err(problem)) => (Vec::new(), vec![problem]),
                None => break,
            };
            rest = self.every.max(started.elapsed() * SEARCH_REST);
        }
        followers.join_all().await;
    }

    /// Runs until a signal, or until a table that was never mirrored goes away. Returns its path.
    async fn follow(self, mut target: Target) -> String {
        let Runner { engine, stop, .. } = &self.runner;
        let mut last: Option<TableResult> = None;
        let (mut depth, mut polling) = (Some(Depth::Full), Polling::default());
        loop {
            if let Some(depth) = depth {
                let mut result = self.runner.settle(&target, depth).await;
                result.time = Some(now());
                self.report(&result, last.as_ref());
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
                            break;
                        }
                        _ => {}
                    }
                }
                last = Some(result);
            }
            stop.sleep(self.every).await;
            let poll = async {
                let _slot = self.checks.acquire().await;
                polling.poll(engine, &target).await
            };
            match stop.unless_stopped(poll).await {
                Some(due) => depth = due,
                None => break,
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
