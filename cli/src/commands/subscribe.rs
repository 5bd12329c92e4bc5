use lakemirror_engine::location::Service;
use lakemirror_engine::{CatalogLocation, Problem, Queue, Subscription, Work};

use super::subscriptions::describe;
use crate::app::App;
use crate::catalogs::{self, DatabaseNames, SPELLING};
use crate::exit::{Exit, Failure, Result};
use crate::flags::{QueueFlag, Roots, Rules};
use lakemirror_runtime::StateLocation;

const EXAMPLES: &str = "\
Examples:
  lakemirror subscribe s3://lake/sales s3://standby/sales --scope table --state dynamodb://TABLE
  lakemirror subscribe ./lake ./audit && lakemirror watch

This stores the subscription. It grants no permission and routes no event: infra/subscription.yaml
does all three.";

/// Store a source and its mirror, for the deployed function or `watch` to follow
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    roots: Roots,
    #[command(flatten)]
    rules: Rules,
    /// The IAM role that the function assumes for this source and mirror [default: as before]
    #[arg(long, value_name = "ARN", value_parser = role_arn)]
    role: Option<String>,
    /// The Glue catalog that names the source's tables
    #[arg(long = "catalog-from", value_name = SPELLING, value_parser = catalogs::location, requires = "to")]
    from: Option<CatalogLocation>,
    /// The standby catalog, in which the deployed function keeps the replicas registered
    #[arg(long = "catalog-to", value_name = SPELLING, value_parser = catalogs::location, requires = "from")]
    to: Option<CatalogLocation>,
    #[command(flatten)]
    names: DatabaseNames,
    #[command(flatten)]
    queue: QueueFlag,
}

fn role_arn(text: &str) -> std::result::Result<String, &'static str> {
    match text.starts_with("arn:") && text.contains(":role/") {
        true => Ok(text.to_owned()),
        false => Err("give a role's ARN, such as arn:aws:iam::111111111111:role/mirror"),
    }
}

/// The deployed function follows every subscription in its state, with its role alone.
fn check_reach(subscription: &Subscription) -> lakemirror_engine::Result<()> {
    for side in subscription.access() {
        let cause = match (side.root.service(), side.profile) {
            (Service::S3, None) => continue,
            (Service::S3, Some(_)) => "the deployed function has no profiles, only --role",
            (Service::Folders, _) => "the deployed function cannot reach a folder",
            _ => "the deployed function cannot reach another server or cloud",
        };
        let remedy = "Give s3://bucket/prefix, or run `lakemirror watch SOURCE MIRROR`";
        return Err(Problem::invalid(side.root, cause, remedy));
    }
    Ok(())
}

pub async fn run(args: Args, app: &App) -> Result {
    let Roots { source, mirror } = &args.roots;
    let mut subscription = args.rules.subscription(app, source, mirror)?;
    subscription.catalogs = (args.from.zip(args.to)).map(|(from, to)| args.names.between(from, to));
    subscription.validate().map_err(Failure::usage)?;
    if let StateLocation::DynamoDb(_) = app.state_location()? {
        check_reach(&subscription).map_err(Failure::usage)?;
    } else if subscription.catalogs.is_some() {
        let cause = "only the deployed function keeps a catalog current";
        let remedy = "Pass --state dynamodb://TABLE, or run `lakemirror catalog` on a schedule";
        let problem = Problem::invalid("--catalog-to", cause, remedy);
        return Err(Failure::usage(problem));
    }
    let (state, id) = (app.engine().await?.state, subscription.id());
    let stored = Subscription::load_all(state.as_ref()).await?;
    let before = stored.into_iter().find(|it| it.id() == id);
    subscription.role = args.role.or(before.and_then(|before| before.role));
    subscription.store(state.as_ref()).await?;
    let Subscription {
        source,
        mirror,
        scope,
        ..
    } = &subscription;
    let text = format!("Subscribed {source} to {mirror} in scope {scope} ({id})");
    app.output.result(describe(&subscription), text);

    match args.queue.open(app) {
        _ if !state.is_shared() => app.output.note(format_args!(
            "`{}` follows it. For the deployed function, pass --state dynamodb://TABLE.",
            app.command_line("watch", &[])
        )),
        Some(queue) => {
            queue
                .send(vec![Work::sweep(Some(id))], Default::default())
                .await?;
            app.output.note("The backfill is queued.");
        }
        None => app
            .output
            .note("The next event or sweep begins it; with --queue-url it begins at once."),
    }
    Ok(Exit::Success)
}
