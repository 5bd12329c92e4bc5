use lakemirror_engine::Subscription;
use lakemirror_engine::census::Census;
use lakemirror_engine::sweep::Swept;
use serde_json::{Value, json};

use crate::app::App;
use crate::clock::now;
use crate::exit::{Exit, Result};
use crate::human;

const EXAMPLES: &str = "\
Examples:
  lakemirror subscriptions --state dynamodb://TABLE";

/// List the stored subscriptions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

pub async fn run(_: Args, app: &App) -> Result {
    let state = app.reading_engine().await?.state;
    let state = state.as_ref();
    let (mut subscriptions, records, sweeps) = futures::try_join!(
        Subscription::load_all(state),
        state.tables(),
        Swept::load_all(state)
    )?;
    subscriptions.sort_by(|a, b| (&a.source, &a.mirror).cmp(&(&b.source, &b.mirror)));
    let mut rows = Vec::new();
    for subscription in &subscriptions {
        let tables = Census::take(subscription, &records, now()).tables;
        let swept = sweeps.get(&subscription.id());
        if let Some(problem) = swept.and_then(|swept| swept.problem.as_ref()) {
            app.output.warning(format_args!(
                "the last sweep of {}: {problem}",
                subscription.source
            ));
        }
        let last_sweep = swept.map(|swept| swept.started);
        if app.output.json {
            let mut line = describe(subscription);
            line["tables"] = json!(tables);
            line["last_sweep"] = json!(last_sweep);
            app.output.json_line(line);
        }
        rows.push(vec![
            subscription.id(),
            subscription.source.to_string(),
            subscription.mirror.to_string(),
            subscription.scope.to_string(),
            tables.to_string(),
            human::ago(last_sweep),
            options(subscription),
        ]);
    }
    if rows.is_empty() {
        app.output.note(format_args!(
            "{} holds no subscription.",
            app.state_location()?
        ));
    } else if !app.output.json {
        let header = [
            "ID",
            "SOURCE",
            "MIRROR",
            "SCOPE",
            "TABLES",
            "LAST SWEEP",
            "OPTIONS",
        ];
        app.output.columns(&header, rows);
    }
    Ok(Exit::Success)
}

pub fn describe(subscription: &Subscription) -> Value {
    let mut line = json!({
        "id": subscription.id(),
        "source": subscription.source,
        "mirror": subscription.mirror,
        "scope": subscription.scope,
        "include": subscription.include,
        "exclude": subscription.exclude,
        "adopt": subscription.adopt,
        "follow_recreated": subscription.follow_recreated,
        "retain_seconds": subscription.retain.map(|it| it.as_secs_f64()),
        "clean_batch_partitions": subscription.settings.clean_batch_partitions,
        "role": subscription.role,
        "catalogs": subscription.catalogs.as_ref().map(|it| json!({
            "from": it.from,
            "to": it.to,
            "database_prefix": it.database_prefix,
            "database_suffix": it.database_suffix,
        })),
    });
    for (side, profile) in profiles(subscription) {
        line[format!("{side}_profile")] = json!(profile);
    }
    line
}

fn profiles(subscription: &Subscription) -> impl Iterator<Item = (&'static str, &str)> {
    let sides = ["source", "mirror"].into_iter().zip(subscription.access());
    sides.filter_map(|(side, access)| Some((side, access.profile?)))
}

fn options(subscription: &Subscription) -> String {
    let glob = |flag, glob| format!("--{flag} {}", human::shell_word(glob));
    let mut options = Vec::new();
    options.extend(subscription.include.iter().map(|it| glob("include", it)));
    options.extend(subscription.exclude.iter().map(|it| glob("exclude", it)));
    options.extend(subscription.adopt.then(|| "--adopt".to_owned()));
    options.extend(
        subscription
            .follow_recreated
            .then(|| "--follow-recreated".to_owned()),
    );
    let window = subscription.retain.filter(|it| !it.is_zero());
    options.extend(window.map(|it| match it.as_secs_f64() / 86_400.0 {
        days if days.fract() == 0.0 => format!("--retain {days}d"),
        _ => format!("--retain {}s", it.as_secs_f64()),
    }));
    let flag = |(side, profile)| format!("--{side}-profile {}", human::shell_word(profile));
    options.extend(profiles(subscription).map(flag));
    if let Some(catalogs) = &subscription.catalogs {
        options.push(format!(
            "--catalog-from {} --catalog-to {}",
            catalogs.from, catalogs.to
        ));
        let affixes = [
            ("database-prefix", &catalogs.database_prefix),
            ("database-suffix", &catalogs.database_suffix),
        ];
        let given = affixes.into_iter().filter(|(_, affix)| !affix.is_empty());
        options.extend(given.map(|(flag, affix)| glob(flag, affix)));
    }
    options.join(" ")
}
