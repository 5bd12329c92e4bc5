use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{Problem, Scope, Subscription};

use super::subscriptions::describe;
use crate::app::App;
use crate::exit::{Exit, Result};

const EXAMPLES: &str = "\
Examples:
  lakemirror unsubscribe s3://lake/sales s3://standby/sales --state dynamodb://TABLE
  lakemirror unsubscribe ./lake ./audit  # also makes `status` forget the tables of a `sync`";

/// Remove a subscription and its tables' checkpoints; the mirror's files stay
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The subscription's source, mirror or id
    location: String,
    /// With two locations, the first is the source and this is the mirror
    mirror: Option<String>,
}

pub async fn run(args: Args, app: &App) -> Result {
    let (first, second) = app.one_or_both(&args.location, args.mirror.as_deref())?;
    let state = app.reading_engine().await?.state;
    let state = state.as_ref();
    let (mut named, others): (Vec<_>, Vec<_>) = (Subscription::load_all(state).await?.into_iter())
        .partition(|it| match &second {
            Some(mirror) => (&it.source, &it.mirror) == (&first, mirror),
            None => it.source == first || it.mirror == first || it.id() == args.location,
        });
    let records = state.tables().await?;
    let covers = |subscription: &Subscription, record| subscription.path_of(record).is_some();
    let only_its = |subscription: &Subscription, record| {
        covers(subscription, record) && !others.iter().any(|other| covers(other, record))
    };
    if let Some(mirror) = second.filter(|_| named.is_empty()) {
        let mut synced = Subscription::new(first, mirror, Scope::default());
        if let Some(record) = records.iter().find(|it| only_its(&synced, it)) {
            synced.scope = record.checkpoint.scope;
            named.push(synced);
        }
    }
    let [subscription] = named.as_slice() else {
        let count = match named.len() {
            0 => "no subscription".to_owned(),
            several => format!("{several} subscriptions"),
        };
        let cause = format!("it names {count} in {}", app.state_location()?);
        let remedy = "Give a SOURCE and MIRROR that `lakemirror subscriptions` lists";
        return Err(Problem::invalid(format!("`{}`", args.location), cause, remedy).into());
    };
    subscription.remove(state).await?;
    // A stack's census goes by the last sweep to find the checkpoints of passes still under way.
    if !state.is_shared() {
        Swept::forget(state, &subscription.id()).await?;
    }
    // A `sync` of single tables leaves its own id in their checkpoints.
    let id = Some(subscription.id());
    for record in &records {
        if record.checkpoint.subscription != id && only_its(subscription, record) {
            state.forget(&record.mirror).await?;
        }
    }
    let Subscription { source, mirror, .. } = subscription;
    let text = format!("Unsubscribed {source}; the files in {mirror} stay");
    app.output.result(describe(subscription), text);
    Ok(Exit::Success)
}
