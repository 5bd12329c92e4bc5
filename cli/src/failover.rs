//! What `verify`, `promote` and `failback` share: finding mirrors, asking, and waiting for a lease.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::time::{Duration, Instant};

use lakemirror_engine::failover::Leased;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{Budget, Location, Marker, Problem, Table};

use crate::app::App;
use crate::exit::{Failure, Result};
use crate::finding;
use crate::flags::Globs;
use crate::passes::owner;
use crate::stop::Stop;

const LEASE_POLL: Duration = Duration::from_millis(250);

/// The tables at or under a mirror's root, found without source or state. Folders that cannot be
/// searched are printed, and make the second value false.
pub async fn mirrored_tables(
    app: &App,
    root: &Location,
    filter: &Filter,
) -> Result<(Vec<Table>, bool)> {
    let reader = app.mirror_reader(root)?;
    let mut found = finding::search(app, &reader, filter, &BTreeMap::new()).await;
    found.problems.iter().for_each(|it| app.output.error(it));
    // In the middle of a rebuild a replica may be no table, but it has its marker.
    if found.tables.is_empty()
        && filter.accepts("")
        && let Some(stored) = Marker::read(&reader).await?
    {
        let (path, format) = (String::new(), stored.marker.format);
        found.tables.push(Table { path, format });
    }
    Ok((found.tables, found.problems.is_empty()))
}

pub fn no_tables(root: &Location, globs: &Globs) -> Failure {
    finding::nothing_found(root, "mirrored table", globs.are_given()).into()
}

/// Anything but a yes is a no, the end of the input too.
pub fn confirm(app: &App, question: &str) -> Result<()> {
    app.output.note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    let read = std::io::stdin().lock().read_line(&mut answer);
    match read.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        true => Ok(()),
        false => Err(Problem::refused(
            "not confirmed",
            "nothing was changed",
            "Answer `yes`, or pass --yes",
        )
        .into()),
    }
}

/// Tries `work` until it gets the lease of `table`, for at most `wait`.
pub async fn when_free<T>(
    app: &App,
    table: &Location,
    (stop, wait): (&Stop, Duration),
    work: impl AsyncFn(&Budget) -> lakemirror_engine::Result<Leased<T>>,
) -> lakemirror_engine::Result<T> {
    let started = Instant::now();
    let mut budget = Budget::unlimited(owner());
    budget.stop = stop.flag.clone();
    loop {
        let lease = match work(&budget).await? {
            Leased::Done(done) => return Ok(done),
            Leased::Busy(lease) => lease,
        };
        if started.elapsed() >= wait || !stop.sleep(LEASE_POLL).await {
            let unlock = app.command_line("unlock", &[table]);
            return Err(Problem::refused(
                table,
                format!("its lease is held by {}", lease.owner),
                format!("Stop that run, or give a longer --wait; if it is gone, run `{unlock}`"),
            ));
        }
    }
}
