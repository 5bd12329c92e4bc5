mod board;
mod cadence;
mod events;
mod follow;
mod lookout;
mod meter;
mod metrics;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lakemirror_aws::SqsQueue;
use lakemirror_engine::fleet::Subscriptions;
use lakemirror_engine::{Problem, ScrubSchedule, Subscription};

use crate::app::App;
use crate::exit::{Exit, Failure, Result};
use crate::flags::{Pace, Rules};
use crate::human;
use crate::passes::Runner;
use crate::{skipped, tables};
use cadence::Cadence;
use events::Listener;
use follow::Watcher;

const EXAMPLES: &str = "\
Examples:
  lakemirror watch ./lake ./audit
  AWS_ENDPOINT_URL=http://127.0.0.1:9000 lakemirror watch s3://lake s3://standby --every 5s
  lakemirror watch ./lake ./audit --metrics 127.0.0.1:9464
  lakemirror watch s3://lake s3://standby --events QUEUE_URL
  lakemirror watch  # follow the subscriptions that the state holds";

/// As sync, until stopped: follow commits and pick up new tables
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(Rules::flags().requires("source")))]
pub struct Args {
    /// A table, or any folder or prefix above tables
    #[arg(requires = "mirror")]
    source: Option<String>,
    /// Each table's mirror lies at the same relative path under this
    mirror: Option<String>,
    /// How often each table is checked [default: 1s, and less often for idle tables in a large bucket]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    every: Option<Duration>,
    /// Wake tables by the S3 events in this SQS queue; --every then defaults to 1h
    #[arg(long, value_name = "QUEUE_URL")]
    events: Option<String>,
    /// Serve /metrics for Prometheus, and /healthz, at this address
    #[arg(long, value_name = "IP:PORT", value_parser = address)]
    metrics: Option<SocketAddr>,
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

fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    text.parse()
        .map_err(|_| "give an IP address and a port, such as 127.0.0.1:9464")
}

pub async fn run(args: Args, app: &App) -> Result {
    let given = args.source.as_deref().zip(args.mirror.as_deref());
    let given = given.map(|(source, mirror)| args.rules.subscription(app, source, mirror));
    let given = given.transpose()?;
    let engine = app
        .engine()
        .await?
        .with_scrubs(ScrubSchedule::every(args.scrub_every));
    let runner = Runner::new(app, engine, args.pace)?;
    let cadence = match (args.every, &args.events) {
        (None, Some(_)) => Cadence::Announced,
        (every, _) => Cadence::new(every),
    };
    let watcher = Watcher::new(runner, cadence);
    if let Some(address) = args.metrics {
        server::start(address, &watcher).await?;
    }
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
    let formats = &watcher.runner.engine.formats;
    let listener = args.events.map(|url| Listener {
        queue: SqsQueue::new(&app.aws, &url),
        subscriptions: Subscriptions::new(
            subscriptions.iter().cloned().map(Ok).collect(),
            formats.clone(),
        ),
        formats,
        bells: &watcher.bells,
        output: &app.output,
    });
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
            Some(survey) => {
                skipped::announce(app, &watcher.runner.engine, &subscription, &survey).await?;
                starts.push((subscription, survey));
            }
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
    let listen = async {
        match &listener {
            Some(listener) => listener.run().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = futures::future::join_all(watches) => {}
        () = lookout::run(&watcher) => {}
        problem = listen => return Err(problem.into()),
    }
    Ok(Exit::Success)
}
