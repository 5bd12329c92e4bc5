use std::sync::Arc;

use lakemirror_engine::{Depth, ScrubSchedule, Subscription, Table};

use super::{dry_run, next_steps};
use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::flags::{Pace, Roots, Rules};
use crate::passes::{Passes, Runner, Summary};
use crate::progress::Progress;
use crate::skipped::{self, RequireAll};
use crate::tables::{self, ANY_TABLE};
use lakemirror_engine::fleet::{Survey, Target};

const EXAMPLES: &str = "\
Examples:
  lakemirror sync ./lake ./audit
  lakemirror sync s3://lake s3://standby/lake --scope table --include 'sales/*' --exclude '**/tmp_*'
  lakemirror sync s3://lake s3://standby/lake --scope table --dry-run
  lakemirror sync s3://lake s3://standby/lake --scope table --scrub";

/// Bring the mirror of every table under SOURCE up to date, once
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    roots: Roots,
    #[command(flatten)]
    rules: Rules,
    /// Also compare the data files, and mend the mirror; a file that the source lost holds the table
    #[arg(long)]
    scrub: bool,
    /// Print the plan and what it would cost, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    require_all: RequireAll,
}

pub async fn run(args: Args, app: &App) -> Result {
    let Roots { source, mirror } = &args.roots;
    let subscription = Arc::new(args.rules.subscription(app, source, mirror)?);
    let scrubs = match args.scrub {
        true => ScrubSchedule::Once(now()),
        false => ScrubSchedule::Never,
    };
    if args.dry_run {
        let engine = app.reading_engine().await?.with_scrubs(scrubs);
        let records = engine.state.tables().await?;
        let mut survey = tables::survey(app, &records, &subscription).await?;
        let skipped = skipped::records(&subscription, survey.skipped.clone());
        skipped::print(&app.output, &skipped);
        require_tables(app, &args, &subscription, &mut survey)?;
        let (targets, problems) = (targets(&subscription, survey.tables), survey.problems);
        let exit = dry_run::run(app, &engine, &targets, Depth::Full, &problems).await;
        return Ok(args.require_all.judge(&app.output, &skipped, exit));
    }
    let (mut summary, progress) = (Summary::start(), Progress::new(&app.output));
    let engine = app.engine().await?.with_scrubs(scrubs);
    let runner = Runner::new(app, engine, args.pace.suited_to(&subscription))?;
    let state = runner.engine.state.as_ref();
    let Some(records) = runner
        .stop
        .unless_stopped(state.tables())
        .await
        .transpose()?
    else {
        return Ok(Exit::Trouble);
    };
    let mut passes = Passes::new(&runner, progress);
    let known = app.stateless.last_in_sync(&subscription, &records)?;
    passes.start(targets(&subscription, known));
    let survey = tables::survey(app, &records, &subscription);
    let mut survey = match runner.stop.unless_stopped(survey).await {
        Some(Ok(survey)) => survey,
        ended => {
            passes.finish(&mut summary).await;
            ended.transpose()?;
            return Ok(Exit::Trouble);
        }
    };
    passes
        .complete(targets(&subscription, survey.tables.clone()))
        .await;
    for mirror in &survey.gone {
        state.forget(mirror).await?;
    }
    let skipped = skipped::announce(app, &runner.engine, &subscription, &survey).await?;
    require_tables(app, &args, &subscription, &mut survey)?;
    for problem in &survey.problems {
        summary.report_error(&app.output, problem);
    }
    passes.finish(&mut summary).await;
    let exit = summary.finish(&app.output);
    let is_first = !records.iter().any(|it| subscription.path_of(it).is_some());
    if is_first && exit == Exit::Success && !app.output.json {
        next_steps::print(app, &subscription);
    }
    Ok(args.require_all.judge(&app.output, &skipped, exit))
}

fn require_tables(
    app: &App,
    args: &Args,
    subscription: &Subscription,
    survey: &mut Survey,
) -> Result<()> {
    if !survey.tables.is_empty() {
        return Ok(());
    }
    let last = survey.problems.pop();
    survey.problems.iter().for_each(|it| app.output.error(it));
    Err(last
        .unwrap_or_else(|| {
            tables::nothing_found(
                &subscription.source,
                ANY_TABLE,
                args.rules.globs.are_given(),
            )
        })
        .into())
}

fn targets(subscription: &Arc<Subscription>, tables: Vec<Table>) -> Vec<Target> {
    let target = |table| Target {
        subscription: subscription.clone(),
        table,
    };
    tables.into_iter().map(target).collect()
}
