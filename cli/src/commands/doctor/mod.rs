//! `doctor` tries what mirroring needs, and writes only to the mirror, but for its canary.

mod abilities;
mod canary;
mod events;
mod mirror;
mod source;
mod state;
mod trial;
mod versions;

use lakemirror_aws::{Aws, inspect};
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{Problem, Scope, StateStore, Subscription};
use lakemirror_runtime::StateLocation;
use serde_json::json;

use crate::app::App;
use crate::exit::{Exit, Failure, Result};
use crate::flags;
use trial::{Grade, Trial};

const EXAMPLES: &str = "\
Examples:
  lakemirror doctor s3://lake/sales s3://standby/sales --scope table
  lakemirror doctor --state dynamodb://TABLE --queue-url URL  # every subscription of a stack

A subscription with a role is tried as that role, if its stack's OperatorArn lets you assume it.
The one object written is MIRROR/.lakemirror/doctor, and it is deleted again.
Only --canary writes to a source; give it a stack's --state.";

/// Try each permission, KMS key and the event wiring, and print what is missing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A table, or any folder or prefix above tables [default: every stored subscription]
    #[arg(requires = "mirror")]
    source: Option<String>,
    /// Where the source is, or would be, mirrored
    mirror: Option<String>,
    /// `table` also reads a data file [default: the stored subscription's, or timeline]
    #[arg(long, value_parser = flags::scope())]
    scope: Option<Scope>,
    /// The deployed function's queue, to check that events reach it
    #[arg(long, value_name = "URL", env = "LAKEMIRROR_QUEUE_URL")]
    queue_url: Option<String>,
    #[command(flatten)]
    canary: canary::Args,
}

pub async fn run(args: Args, app: &App) -> Result {
    let named = args.pair(app)?;
    let mut report = Report::new(app);
    if let Some(prefix) = &args.canary.canary {
        let trials = canary::run(&args.canary, prefix, app).await?;
        report.list(format!("Canary in {prefix}"), None, trials);
        return Ok(report.finish());
    }
    let deployed = match app.state_location()? {
        StateLocation::DynamoDb(table) => {
            report.add(None, state::check(&app.aws, &table).await);
            true
        }
        StateLocation::File(_) => false,
    };
    let state = app.reading_engine().await?.state;
    let stored = match Subscription::load_all(&*state).await {
        Ok(stored) => stored,
        // The state table's trials have said why.
        Err(_) if report.failed > 0 => Vec::new(),
        Err(problem) => return Err(problem.into()),
    };
    let subscriptions = match named {
        Some(named) => {
            vec![(stored.iter().find(|it| it.id() == named.id()).cloned()).unwrap_or(named)]
        }
        None => stored.clone(),
    };
    if subscriptions.is_empty() && report.failed == 0 {
        let remedy = "Give SOURCE and MIRROR, or a stack's --state";
        let problem = Problem::invalid(app.state_location()?, "it holds no subscription", remedy);
        return Err(Failure::usage(problem));
    }

    for mut subscription in subscriptions {
        let subscribed = stored.contains(&subscription);
        subscription.scope = args.scope.unwrap_or(subscription.scope);
        let mut trials = Vec::new();
        let metadata_key = try_storage(app, &subscription, &mut trials).await;
        trials.extend(versions::check(&app.aws, &subscription).await);
        if deployed && subscribed {
            let key = metadata_key
                .as_deref()
                .unwrap_or(".hoodie/hoodie.properties");
            let queue_url = args.queue_url.as_deref().filter(|url| !url.is_empty());
            trials.extend(
                events::check(
                    &app.aws,
                    &subscription,
                    &subscription.source.join(key),
                    queue_url,
                )
                .await,
            );
            trials.push(last_sweep(&*state, &subscription).await);
        }
        report.add(Some(&subscription), trials);
    }
    Ok(report.finish())
}

impl Args {
    fn pair(&self, app: &App) -> Result<Option<Subscription>> {
        let (Some(source), Some(mirror)) = (&self.source, &self.mirror) else {
            return Ok(None);
        };
        app.pair(source, mirror, Scope::Timeline).map(Some)
    }
}

/// Returns the key of a metadata file in the source.
async fn try_storage(
    app: &App,
    subscription: &Subscription,
    trials: &mut Vec<Trial>,
) -> Option<String> {
    let storage = app.stores.acting_for(&Subscription {
        role: assumable_role(&app.aws, subscription, trials).await,
        ..subscription.clone()
    });
    let read = source::check(&storage, &app.stateless.formats, subscription, trials).await;
    let sample = read.unwrap_or_else(|problem| {
        trials.push(Trial::ok("read source", &problem.object).because(&problem, None));
        None
    });
    if let Err(problem) = mirror::check(&storage, subscription, sample.as_ref(), trials).await {
        trials.push(Trial::ok("open mirror", &problem.object).because(&problem, None));
    }
    sample.map(|object| object.key)
}

async fn assumable_role(
    caller: &Aws,
    subscription: &Subscription,
    trials: &mut Vec<Trial>,
) -> Option<String> {
    let role = subscription.role.as_ref()?;
    let (assumed, trial) = (caller.assuming(role), Trial::ok("assume role", role));
    if let Some(lack) = inspect::lack_of_credentials(&assumed).await {
        let cause = format!(
            "the checks below use your own credentials, and say nothing of the role's ({lack})"
        );
        let remedy = "Set the subscription's OperatorArn to your role or user";
        trials.push(trial.warning(cause, remedy));
        return None;
    }
    trials.push(trial);
    Some(role.clone())
}

/// A sweep on record shows that the function runs, and can itself list the source.
async fn last_sweep(state: &dyn StateStore, subscription: &Subscription) -> Trial {
    let trial = Trial::ok("last sweep", &subscription.source);
    match Swept::load_all(state)
        .await
        .map(|mut all| all.remove(&subscription.id()))
    {
        Ok(Some(Swept { problem: None, .. })) => trial,
        Ok(Some(Swept {
            problem: Some(problem),
            ..
        })) => trial.warning(
            format!("it could not search {}: {}", problem.object, problem.cause),
            "If the checks above pass, the next sweep should too",
        ),
        Ok(None) => trial.warning(
            "the function has finished no sweep of this subscription",
            "If that lasts, read the function's log",
        ),
        Err(problem) => trial.because(&problem, None),
    }
}

struct Report<'a> {
    app: &'a App,
    passed: usize,
    warnings: usize,
    failed: usize,
}

impl<'a> Report<'a> {
    fn new(app: &'a App) -> Self {
        Self {
            app,
            passed: 0,
            warnings: 0,
            failed: 0,
        }
    }

    fn add(&mut self, subscription: Option<&Subscription>, trials: Vec<Trial>) {
        let heading = match subscription {
            Some(it) => format!("{} -> {}", it.source, it.mirror),
            None => "State table".to_owned(),
        };
        self.list(heading, subscription, trials);
    }

    fn list(&mut self, heading: String, subscription: Option<&Subscription>, trials: Vec<Trial>) {
        let output = &self.app.output;
        if !output.json {
            output.line(heading);
        }
        for trial in trials {
            let (count, label) = match trial.result {
                Grade::Ok => (&mut self.passed, "ok"),
                Grade::Warning => (&mut self.warnings, "warning"),
                Grade::Failed => (&mut self.failed, "FAILED"),
            };
            *count += 1;
            if output.json {
                let mut line = json!(trial);
                line["subscription"] = json!(subscription.map(Subscription::id));
                output.json_line(line);
                continue;
            }
            let time = trial.seconds.map(|it| format!("  in {it:.1} s"));
            output.line(format_args!(
                "  {label:<7}  {:<19}  {}{}",
                trial.check,
                trial.object,
                time.unwrap_or_default()
            ));
            let details = [
                trial.cause,
                trial.abilities.map(abilities::describe),
                trial.remedy.map(|remedy| remedy + "."),
                trial.statement.map(|statement| statement.to_string()),
            ];
            for detail in details.into_iter().flatten() {
                output.line(format_args!("           {detail}"));
            }
        }
    }

    fn finish(self) -> Exit {
        self.app.output.note(format_args!(
            "Checks passed: {}, warnings: {}, failed: {}.",
            self.passed, self.warnings, self.failed
        ));
        Exit::success_if(self.failed == 0)
    }
}
