//! `doctor --canary` proves a deployment with a real table: it writes one, and only watches it arrive.

mod script;
mod site;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use lakemirror_engine::store::ListRequest;
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::verification::{self, Check, Verdict};
use lakemirror_engine::{Condition, Engine, Location, Problem, Reader, Result};

use super::trial::{Grant, Trial};
use crate::app::App;
use crate::clock::now;
use crate::confirm::confirm;
use crate::exit::{self, Failure};
use crate::human;
use crate::stop::Stop;
use script::Step;
use site::{Mirror, PROPERTIES, Site};

const TIMELINE: &str = ".hoodie/timeline/";
const POLL: Duration = Duration::from_millis(100);
/// The least time that the events of the table's removal are given to drain.
const LEAST_DRAIN: Duration = Duration::from_secs(5);
/// The longest that a pass which began before the table was paused is awaited.
const LAST_PASS: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
#[group(id = "canary_flags")]
pub struct Args {
    /// Instead, write a small table to this empty prefix of a subscribed source, time its arrival
    /// in the mirror, and remove both
    #[arg(long, value_name = "PREFIX", conflicts_with_all = ["source", "scope"])]
    pub canary: Option<String>,
    /// How long each of the canary's commits may take to arrive
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "2m",
        requires = "canary"
    )]
    #[arg(value_parser = human::parse_duration)]
    wait: Duration,
    /// Do not ask before the canary is written
    #[arg(long, short, requires = "canary")]
    yes: bool,
}

pub async fn run(args: &Args, prefix: &str, app: &App) -> exit::Result<Vec<Trial>> {
    let source = app.location(prefix)?;
    if source.bucket().is_none() {
        let problem = Problem::invalid(
            source,
            "a folder sends no events",
            "Give s3://bucket/prefix",
        );
        return Err(Failure::usage(problem));
    }
    let engine = app.engine().await?;
    let site = Site::find(&engine, source).await?;
    let steps = script::steps()
        .map_err(|error| Problem::invalid("the canary's table", error, "Build lakemirror again"))?;
    let places: Vec<String> = site.locations().map(Location::to_string).collect();
    let places = places.join(" and ");
    if !args.yes {
        let question = format!(
            "Write a Hudi table to {} with your credentials, and then delete it from {places}?",
            site.source
        );
        confirm(app, &question)?;
    }
    let mut flight = Flight {
        app,
        engine: &engine,
        site: &site,
        stop: Stop::on_signal(&app.output)?,
        wait: args.wait,
        trials: Vec::new(),
        slowest: Duration::ZERO,
    };
    if let Err(problem) = flight.fly(&steps).await {
        let trial = Trial::ok("canary", &problem.object);
        flight
            .trials
            .push(trial.failed(problem.cause, problem.remedy));
    }
    app.output.note("Removing the canary.");
    let writes = steps.iter().flat_map(|step| &step.writes);
    let written = writes.map(|(key, _)| key.as_str()).collect();
    let drain = LEAST_DRAIN.max(flight.slowest * 2);
    let trial = Trial::ok("remove the canary", &site.source);
    flight.trials.push(
        match site.clear(&engine, &written, drain, LAST_PASS).await {
            Ok(()) => trial,
            Err(Problem { object, cause, .. }) => trial.failed(
                format!("{object}: {cause}"),
                format!("Delete what is left in {places}; the table stays paused"),
            ),
        },
    );
    Ok(flight.trials)
}

struct Flight<'a> {
    app: &'a App,
    engine: &'a Engine,
    site: &'a Site,
    stop: Stop,
    wait: Duration,
    trials: Vec<Trial>,
    slowest: Duration,
}

impl Flight<'_> {
    /// Ends at the first step that fails.
    async fn fly(&mut self, steps: &[Step]) -> Result<()> {
        let (site, began) = (self.site, now());
        for (number, step) in (1..).zip(steps) {
            let total = steps.len();
            self.app
                .output
                .note(format_args!("Commit {number} of {total}."));
            if !self.write(step).await? {
                return Ok(());
            }
            let written = Instant::now();
            let shown = &shown(&self.app.reader(&site.source)?).await?;
            let check = match (number, step.archives()) {
                (1, _) => "new table arrives",
                (_, true) => "archival arrives",
                _ => "commit arrives",
            };
            let arrivals = (site.mirrors.iter()).map(|it| self.arrival(check, it, shown, written));
            let arrivals = futures::future::try_join_all(arrivals).await?;
            let have_arrived = arrivals.iter().all(Trial::is_ok);
            self.trials.extend(arrivals);
            if !have_arrived {
                return Ok(());
            }
            self.slowest = self.slowest.max(written.elapsed());
        }
        let sweeps = Swept::load_all(self.engine.state.as_ref()).await?;
        for mirror in &site.mirrors {
            let verified = self.verify(mirror).await?;
            let trial = Trial::ok("by events alone", &mirror.location);
            let by_events = match sweeps.get(&mirror.subscription) {
                Some(swept) if swept.started >= began => trial.warning(
                    "a sweep ran meanwhile, and may have brought a commit",
                    "Run the canary again",
                ),
                _ => trial,
            };
            self.trials.extend([verified, by_events]);
        }
        Ok(())
    }

    /// Returns whether all of it was written.
    async fn write(&mut self, step: &Step) -> Result<bool> {
        let source = &self.site.source;
        let store = self.engine.storage.mirror(source)?;
        for (key, bytes) in &step.writes {
            if self.stop.flag.load(Ordering::Relaxed) {
                return Err(self.stopped());
            }
            let (action, written) = match bytes.clone() {
                Some(bytes) => {
                    let put = store.put(key, bytes, &Condition::Always).await;
                    ("s3:PutObject", put.map(drop))
                }
                None => ("s3:DeleteObject", store.delete(key, None).await),
            };
            if written.is_err() {
                let trial = Trial::ok("write the canary", source.join(key));
                (self.trials).push(trial.unless(written, Grant::on_objects(action, source)));
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn arrival(
        &self,
        check: &'static str,
        mirror: &Mirror,
        wanted: &BTreeSet<String>,
        written: Instant,
    ) -> Result<Trial> {
        let trial = Trial::ok(check, &mirror.location);
        let reader = self.app.mirror_reader(&mirror.location)?;
        while shown(&reader).await? != *wanted {
            if !self.keeps_waiting(written).await? {
                return self.explain(trial, mirror).await;
            }
        }
        Ok(trial.taking(written.elapsed()))
    }

    async fn explain(&self, trial: Trial, mirror: &Mirror) -> Result<Trial> {
        let late = format!("it has not arrived in {}", human::duration(self.wait));
        let record = self.engine.state.table(&mirror.location).await?;
        Ok(match record.and_then(|it| it.checkpoint.problem) {
            Some(it) => trial.failed(format!("{late}: {}: {}", it.object, it.cause), it.remedy),
            None => trial.failed(
                late,
                "Run `lakemirror doctor` to check the events' way; they begin about five minutes after a bucket is subscribed",
            ),
        })
    }

    /// What follows the last commit, such as a clean's deletes, may still be under way.
    async fn verify(&self, mirror: &Mirror) -> Result<Trial> {
        let source = self.app.reader(&self.site.source)?;
        let reader = self.app.mirror_reader(&mirror.location)?;
        let (trial, began) = (
            Trial::ok("verify the canary", &mirror.location),
            Instant::now(),
        );
        loop {
            let first = Mutex::new(None);
            let check = Check {
                source: Some(&source),
                mirror: &reader,
                scope: mirror.scope,
                deep: true,
                findings: &|finding| {
                    if finding.verdict != Verdict::Note {
                        (first.lock().unwrap_or_else(PoisonError::into_inner))
                            .get_or_insert(finding);
                    }
                },
            };
            verification::verify(self.engine.formats.named("hudi")?.as_ref(), check).await?;
            let Some(finding) = first.into_inner().unwrap_or_else(PoisonError::into_inner) else {
                return Ok(trial);
            };
            if !self.keeps_waiting(began).await? {
                let cause = format!("{}: {}", finding.key, finding.detail);
                return Ok(trial.failed(
                    cause,
                    "Find what else writes to the mirror; if nothing does, report it",
                ));
            }
        }
    }

    async fn keeps_waiting(&self, since: Instant) -> Result<bool> {
        match self.stop.sleep(POLL).await {
            true => Ok(since.elapsed() < self.wait),
            false => Err(self.stopped()),
        }
    }

    fn stopped(&self) -> Problem {
        Problem::refused(&self.site.source, "stopped by a signal", "Run it again")
    }
}

/// A table's properties and completed instants, whose names hold two times.
async fn shown(table: &Reader) -> Result<BTreeSet<String>> {
    let (timeline, properties) = futures::try_join!(
        table.list(ListRequest::delimited(TIMELINE)),
        table.head(PROPERTIES)
    )?;
    let completed = timeline
        .objects
        .into_iter()
        .filter(|it| it.key.contains('_'));
    Ok(completed.chain(properties).map(|it| it.key).collect())
}
