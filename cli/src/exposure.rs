//! What failing over to a replica would lose: by its checkpoint, and by its source if that answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lakemirror_engine::fleet::{Probed, Prober, Target};
use lakemirror_engine::promotion::Commit;
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{
    Checkpoint, Engine, Location, Marker, Problem, ProblemKind, Reader, Result, Scope,
    Subscription, Table, TableState, Time,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::clock::now;
use crate::human;
use crate::output::Output;

/// A source in a region that is down may never answer.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
const COMPARISON: Duration = Duration::from_secs(60);
/// `--json` has them all.
const COMMITS_SHOWN: usize = 10;

/// From the most doubtful to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The source answers, and has no table there.
    Dropped,
    Held,
    Failed,
    Backfilling,
    Paused,
    Behind,
    /// Neither the state store nor the source tells.
    #[default]
    Unknown,
    InSync,
    Promoted,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Exposure {
    pub state: State,
    /// When a pass last read the source, whatever it found.
    pub last_contact: Option<Time>,
    /// The latest moment at which the replica is known to have equalled its source.
    pub equal_at: Option<Time>,
    /// It has differed from its source since then, or longer.
    pub behind_since: Option<Time>,
    /// `None` if the source does not tell.
    pub lost_commits: Option<Vec<Commit>>,
    /// Why it does not.
    pub source_error: Option<Problem>,
    /// Why the table is held or failed.
    #[serde(skip)]
    problem: Option<Problem>,
}

pub struct Assessor<'a> {
    engine: &'a Engine,
    prober: Prober<'a>,
    sweeps: BTreeMap<String, Swept>,
    /// Buckets that did not answer, so that thousands of tables do not each wait for them.
    silent: Mutex<BTreeMap<String, Problem>>,
}

async fn within<T>(
    limit: Duration,
    source: &Location,
    question: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Err(Problem::unavailable(source, "it did not answer in time"));
    tokio::time::timeout(limit, question)
        .await
        .unwrap_or_else(late)
}

impl<'a> Assessor<'a> {
    pub async fn new(engine: &'a Engine) -> Self {
        // Without them an idle table only looks older than it is.
        let sweeps = Swept::load_all(engine.state.as_ref()).await;
        Self {
            engine,
            prober: Prober::new(engine),
            sweeps: sweeps.unwrap_or_default(),
            silent: Mutex::default(),
        }
    }

    /// Never fails: what cannot be read is not known.
    pub async fn assess(&self, replica: &Location) -> Exposure {
        let (marker, record) = tokio::join!(
            self.engine.marker_if_readable(replica),
            self.engine.state.table(replica)
        );
        let Some(marker) = marker else {
            return Exposure::default();
        };
        let record = record.ok().flatten();
        let record = record.filter(|it| it.checkpoint.source.as_ref() == Some(&marker.source));
        let mut exposure = record
            .as_ref()
            .map(|it| self.recorded(it))
            .unwrap_or_default();
        if marker.promoted.is_some() {
            return Exposure {
                state: State::Promoted,
                last_contact: exposure.last_contact,
                ..Exposure::default()
            };
        }
        // Only the cursor of a finished pass says what the replica has.
        let checkpoint = record
            .filter(|_| exposure.state == State::InSync)
            .map(|it| it.checkpoint);
        let asked = self.ask(
            replica,
            marker,
            checkpoint.unwrap_or_default(),
            &mut exposure,
        );
        exposure.source_error = asked.await.err();
        exposure
    }

    fn recorded(&self, record: &TableRecord) -> Exposure {
        let checkpoint = &record.checkpoint;
        let state = match (checkpoint.state, record.controls.paused) {
            (TableState::Held, _) => State::Held,
            (TableState::Failed, _) => State::Failed,
            (TableState::Backfilling, _) => State::Backfilling,
            (_, true) | (TableState::Paused, _) => State::Paused,
            // A lease means that a pass found work, or broke off.
            (TableState::InSync, _) if record.lease.is_none() => State::InSync,
            (TableState::InSync | TableState::Behind, _) => State::Behind,
            (TableState::Promoted, _) => State::Unknown,
        };
        // A sweep that finds no change runs no pass, and so leaves no checkpoint.
        let sweep = checkpoint
            .subscription
            .as_ref()
            .and_then(|id| self.sweeps.get(id));
        let swept = sweep
            .filter(|_| state == State::InSync)
            .map(|it| it.started);
        let ended_in_sync = checkpoint.state == TableState::InSync;
        Exposure {
            state,
            last_contact: checkpoint.last_contact,
            equal_at: checkpoint.last_contact.max(swept).filter(|_| ended_in_sync),
            behind_since: checkpoint.behind_since.filter(|_| !ended_in_sync),
            problem: checkpoint.problem.clone(),
            ..Exposure::default()
        }
    }

    async fn ask(
        &self,
        replica: &Location,
        marker: Marker,
        checkpoint: Checkpoint,
        exposure: &mut Exposure,
    ) -> Result<()> {
        let Marker { source, format, .. } = marker;
        // Adopting, so that a plan is made whichever state store drives the mirror.
        let subscription = Arc::new(Subscription {
            adopt: true,
            ..Subscription::new(source.clone(), replica.clone(), Scope::Table)
        });
        let asked_at = now();
        if !self.has_table(&subscription).await? {
            exposure.state = State::Dropped;
            return Err(Problem::invalid(
                source,
                "it holds no table",
                "Check whether it was dropped on purpose",
            ));
        }
        let reader = Reader::new(self.engine.storage.source(&source)?);
        let copy = Reader::new(self.engine.storage.mirror(replica)?);
        let stranded = self.engine.formats.named(&format)?.stranded(&reader, &copy);
        // A hold outlasts its cause, and a scrub's is not found by an ordinary pass.
        if exposure.state != State::Held {
            let table = Table {
                path: String::new(),
                format: format.clone(),
            };
            match self
                .prober
                .probe(
                    &Target {
                        subscription,
                        table,
                    },
                    &checkpoint,
                )
                .await
            {
                Ok(Probed::InSync { .. }) => {
                    (exposure.state, exposure.equal_at) = (State::InSync, Some(asked_at));
                    (exposure.behind_since, exposure.lost_commits) = (None, Some(Vec::new()));
                    return Ok(());
                }
                Ok(Probed::Behind { since, .. }) => {
                    exposure.state = exposure.state.min(State::Behind);
                    exposure.behind_since = exposure.behind_since.into_iter().chain(since).min();
                }
                Ok(Probed::Promoted) => exposure.state = State::Promoted,
                Err(it) if matches!(it.kind, ProblemKind::Denied | ProblemKind::Unavailable) => {
                    return Err(it);
                }
                Err(problem) => {
                    exposure.state = if problem.holds() {
                        State::Held
                    } else {
                        State::Failed
                    };
                    exposure.problem = Some(problem);
                }
            }
        }
        exposure.lost_commits = Some(within(COMPARISON, &source, stranded).await?);
        Ok(())
    }

    async fn has_table(&self, subscription: &Subscription) -> Result<bool> {
        let silent = || self.silent.lock().unwrap_or_else(PoisonError::into_inner);
        let source = &subscription.source;
        let bucket = source.with_path("").to_string();
        if let Some(problem) = silent().get(&bucket) {
            return Err(problem.clone());
        }
        // Unlike a lost bucket or disk, a dropped table leaves the folder above it.
        if let Some(folder) = source.to_folder()
            && !folder.exists()
            && folder.parent().is_some_and(|above| above.exists())
        {
            return Ok(false);
        }
        let found = within(FIRST_ANSWER, source, self.engine.detect(subscription, "")).await;
        if let Err(problem) = &found
            && problem.kind == ProblemKind::Unavailable
        {
            silent().insert(bucket, problem.clone());
        }
        Ok(found?.is_some())
    }
}

fn moment(time: Time) -> String {
    format!("{} ({})", time.format("%F %T UTC"), human::ago(Some(time)))
}

impl Exposure {
    pub fn is_doubtful(&self) -> bool {
        self.state < State::InSync
    }

    /// Sorts the most doubtful first, and then those that were equal longest ago.
    pub fn rank(&self) -> (State, Option<Time>) {
        let is_of_now = self.state == State::InSync && self.lost_commits.is_some();
        match is_of_now {
            true => (self.state, Some(Time::MAX_UTC)),
            false => (self.state, self.behind_since.or(self.equal_at)),
        }
    }

    /// Adds its fields to a table's line of JSON.
    pub fn add_to(&self, line: &mut Value) {
        if let (Some(line), Value::Object(mut fields)) = (line.as_object_mut(), json!(self)) {
            line.append(&mut fields);
            line.insert("doubtful".to_owned(), self.is_doubtful().into());
        }
    }

    fn standing(&self) -> String {
        let words = match self.state {
            State::Dropped => "dropped: its source holds no table",
            State::Held => "held",
            State::Failed => "failed",
            State::Backfilling => "in the middle of a first copy or rebuild",
            State::Paused => "paused",
            State::Behind => "behind its source",
            State::Unknown => "not known to this state store, and its source does not tell",
            State::InSync => "in sync",
            State::Promoted => "promoted",
        };
        match self
            .problem
            .as_ref()
            .filter(|_| matches!(self.state, State::Held | State::Failed))
        {
            Some(Problem { object, cause, .. }) => format!("{words} ({object}: {cause})"),
            None => words.to_owned(),
        }
    }

    /// The warning for a doubtful table.
    pub fn doubt(&self, replica: &Location) -> Option<Problem> {
        let loss = match self.lost_commits.as_deref() {
            None => "what it lacks is not known".to_owned(),
            Some([]) => {
                "it lacks no commit, but another change, such as a clean or a restore".to_owned()
            }
            Some(lost) => format!("it lacks {}", human::count(lost.len(), "commit")),
        };
        let remedy = match self.state {
            State::Dropped => "If it was dropped on purpose, leave it out with --exclude",
            State::Held => "See what `lakemirror verify` finds before writers use it",
            State::Unknown => {
                "Give the --state that drives the mirror, or judge by its last commit"
            }
            _ => "Let a pass finish if the source allows, or accept the loss",
        };
        let cause = format!("it is {}; {loss}", self.standing());
        self.is_doubtful()
            .then(|| Problem::refused(replica, cause, remedy))
    }

    /// `loss` labels the commits that the replica lacks.
    pub fn print(&self, output: &Output, loss: &str) {
        if self.state == State::Promoted {
            return;
        }
        field(output, "state", &self.standing());
        let equal = match (self.behind_since, self.equal_at) {
            (Some(since), _) => format!("not since {}, or earlier", moment(since)),
            (None, Some(at)) => format!("as of {}", moment(at)),
            (None, None) => "not known".to_owned(),
        };
        field(output, "equal to the source", &equal);
        let lost = match (self.lost_commits.as_deref(), &self.source_error) {
            (Some([]), _) => "no commit".to_owned(),
            (Some(lost), _) => human::count(lost.len(), "commit"),
            (None, Some(Problem { object, cause, .. })) => format!("not known ({object}: {cause})"),
            (None, None) => "not known".to_owned(),
        };
        field(output, loss, &lost);
        let commits = self.lost_commits.iter().flatten();
        listed(
            output,
            commits
                .map(|it| format!("{} {}", it.id, it.action))
                .collect(),
            COMMITS_SHOWN,
        );
    }
}

/// A line under a table's name.
pub fn field(output: &Output, name: &str, value: &str) {
    output.line(format_args!("  {name:<20} {value}"));
}

/// Lines under a field.
pub fn listed(output: &Output, lines: Vec<String>, most: usize) {
    for line in lines.iter().take(most) {
        output.line(format_args!("    {line}"));
    }
    if lines.len() > most {
        output.line(format_args!("    and {} more", lines.len() - most));
    }
}
