//! What deserves an operator's attention, in plain words.

use chrono::TimeDelta;
use lakemirror_engine::history::{Head, Instant, Kind, PackedHistory, PackedInstant, State};
use lakemirror_engine::{Problem, Time};
use serde::Serialize;

use super::summary::{SMALL_FILE, Summary, percent};
use crate::commands::timeline::runs::{RunId, Runs};
use crate::human::{self, count};

/// By our clock. It is more than a writer's time zone can account for.
const STUCK_AFTER: TimeDelta = TimeDelta::days(1);
/// By the table's own clock: other instants have started this much later, and completed.
const OVERTAKEN_BY: TimeDelta = TimeDelta::hours(3);
const IDLE_AFTER: TimeDelta = TimeDelta::days(7);
/// Hudi's defaults compact after 5 delta commits, and keep 10 commits' files.
const COMMITS_WITHOUT_COMPACTION: usize = 20;
const COMMITS_WITHOUT_CLEAN: usize = 20;
const FEWEST_FILES: u64 = 20;
const FEWEST_PARTITIONS: u64 = 5;
const FEWEST_UNDOS: f64 = 3.0;
const RECENT_WRITES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Problem,
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub title: &'static str,
    /// What was seen in this table.
    pub detail: String,
    /// The same for every table with this title.
    pub advice: &'static str,
}

impl Finding {
    pub fn unreadable(problem: &Problem) -> Self {
        Self {
            severity: Severity::Problem,
            title: "Not readable",
            detail: problem.to_string(),
            advice: "It is missing from every figure on this page.",
        }
    }
}

pub struct Evidence<'a> {
    pub history: &'a PackedHistory,
    pub runs: &'a Runs,
    pub summary: &'a Summary,
    /// Or the end of the period reported on.
    pub now: Time,
}

impl Evidence<'_> {
    /// The gravest first.
    pub fn findings(&self) -> Vec<Finding> {
        let findings = [
            self.damage(),
            self.stuck_instant(),
            self.stalled_compaction(),
            self.no_cleaning(),
            self.unfinished_clean(),
            self.frequent_rollbacks(),
            self.slower_writes(),
            self.small_files(),
            self.skew(),
            self.pending(),
            self.idle(),
        ];
        let mut findings: Vec<Finding> = findings.into_iter().flatten().collect();
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    /// The newest first.
    fn completed(&self) -> impl Iterator<Item = Head<'_>> {
        let heads = self.history.instants.iter().rev().map(PackedInstant::head);
        heads.filter(|it| it.state == State::Completed)
    }

    /// The oldest first. An archive may keep the start of an instant that is long gone.
    fn unfinished(&self) -> impl Iterator<Item = Head<'_>> {
        let heads = self.history.instants.iter().map(PackedInstant::head);
        heads.filter(|it| it.state != State::Completed && !it.archived)
    }

    /// The completed instants after the last of this kind, and words for where they begin.
    fn since_last(&self, kind: Kind, name: &str) -> (impl Iterator<Item = Instant>, String) {
        let since = match self.completed().find(|it| it.kind == kind) {
            Some(last) => format!("since the last {name}, {}", last.requested),
            None => format!("and no {name}"),
        };
        let instants = self.history.instants.iter().rev();
        let completed =
            (instants.map(PackedInstant::unpack)).filter(|it| it.state == State::Completed);
        (completed.take_while(move |it| it.kind != kind), since)
    }

    /// For how long, if that is too long.
    fn overdue(&self, instant: Head<'_>) -> Option<String> {
        let started = instant.started?;
        let newest = self
            .completed()
            .find_map(|it| it.started)
            .unwrap_or(started);
        (self.now - started > STUCK_AFTER || newest - started > OVERTAKEN_BY)
            .then(|| length(self.now.max(newest) - started))
    }

    fn stuck(&self, wanted: impl Fn(Kind) -> bool) -> Option<String> {
        let pending = self.unfinished().filter(|it| wanted(it.kind));
        let mut stuck = pending.filter_map(|it| Some((it, self.overdue(it)?)));
        let (
            Head {
                action, requested, ..
            },
            age,
        ) = stuck.next()?;
        let others = others(stuck.count(), "instant");
        Some(format!(
            "The {action} {requested} has been pending for {age}.{others}"
        ))
    }

    fn damage(&self) -> Option<Finding> {
        let (first, rest) = self.history.about.damage.split_first()?;
        Some(Finding {
            severity: Severity::Problem,
            title: "Damaged metadata",
            detail: format!(
                "{}: {}.{}",
                first.object,
                first.cause,
                others(rest.len(), "file")
            ),
            advice: "What these files hold is missing from the figures. Check the job that wrote them.",
        })
    }

    fn stuck_instant(&self) -> Option<Finding> {
        Some(Finding {
            severity: Severity::Problem,
            title: "Stuck pending instant",
            detail: self.stuck(|kind| kind != Kind::Compaction)?,
            advice: "A pending write holds back archival and cleaning. Finish it or roll it back.",
        })
    }

    fn stalled_compaction(&self) -> Option<Finding> {
        let (instants, since) = self.since_last(Kind::Compaction, "compaction");
        let deltas = instants.filter_map(|it| Some(it.changes.as_ref()?.deltas.count));
        let deltas: Vec<u64> = deltas.filter(|files| *files > 0).collect();
        let backlog = (deltas.len() >= COMMITS_WITHOUT_COMPACTION).then(|| {
            let files = count(deltas.iter().sum::<u64>(), "delta file");
            format!(
                "There have been {} with {files} {since}.",
                count(deltas.len(), "commit")
            )
        });
        let sentences = [self.stuck(|kind| kind == Kind::Compaction), backlog];
        Some(Finding {
            severity: Severity::Problem,
            title: "Stalled compaction",
            detail: sentences
                .into_iter()
                .flatten()
                .reduce(|a, b| format!("{a} {b}"))?,
            advice: "Every read merges the waiting files. Check that a compaction job runs, and finishes.",
        })
    }

    fn no_cleaning(&self) -> Option<Finding> {
        let (instants, since) = self.since_last(Kind::Clean, "clean");
        // Logs make no file obsolete until they are compacted.
        let only_deltas = |it: &Instant| {
            it.changes
                .as_ref()
                .is_some_and(|it| it.deltas.count > 0 && it.deltas == it.written)
        };
        let commits = instants
            .filter(|it| it.kind <= Kind::Clustering && !only_deltas(it))
            .count();
        (self.history.about.records_cleans && commits >= COMMITS_WITHOUT_CLEAN).then(|| Finding {
            severity: Severity::Warning,
            title: "No cleaning",
            detail: format!("There have been {} {since}.", count(commits, "commit")),
            advice: "Unless the table only appends, old file versions pile up. Check the cleaner and what it retains.",
        })
    }

    fn unfinished_clean(&self) -> Option<Finding> {
        let last = self
            .history
            .instants
            .iter()
            .rfind(|it| it.head().kind == Kind::Clean)?;
        let run = RunId::of(&last.unpack())?;
        let (done, RunId { total, retains, .. }) = (self.runs.done(&run), run);
        (done < total).then(|| Finding {
            severity: self
                .overdue(last.head())
                .map_or(Severity::Note, |_| Severity::Warning),
            title: "Unfinished batched clean",
            detail: format!("The clean that retains {retains} has done {done} of {total} batches."),
            advice: "The cleaner's next run goes on with the next batch.",
        })
    }

    fn frequent_rollbacks(&self) -> Option<Finding> {
        let total = self.summary.activity.total();
        (total.undos >= FEWEST_UNDOS && total.undos * 10.0 >= total.writes).then(|| Finding {
            severity: Severity::Warning,
            title: "Frequent rollbacks",
            detail: format!(
                "{} rollbacks or restores stand against {}.",
                total.undos,
                count(total.writes as u64, "completed write")
            ),
            advice: "Each is a write that failed or was taken back. Look in the writer's logs.",
        })
    }

    fn slower_writes(&self) -> Option<Finding> {
        let writes = self.completed().filter(|it| it.kind == Kind::Write);
        let mut durations: Vec<TimeDelta> = writes.filter_map(|it| it.duration).collect();
        let (recent, earlier) = durations.split_at_mut_checked(RECENT_WRITES)?;
        let (recent, earlier) = (median(recent)?, median(earlier)?);
        (recent / 2 > earlier && recent > TimeDelta::minutes(1)).then(|| Finding {
            severity: Severity::Warning,
            title: "Slower writes",
            detail: format!(
                "The last {RECENT_WRITES} writes typically took {}, and earlier ones {}.",
                length(recent),
                length(earlier)
            ),
            advice: "Look for larger batches, a slower index or a smaller cluster.",
        })
    }

    fn small_files(&self) -> Option<Finding> {
        let (small, all) = (self.summary.small_files(), self.summary.base_files());
        (all >= FEWEST_FILES && small * 2 > all).then(|| Finding {
            severity: Severity::Warning,
            title: "Small files",
            detail: format!("{} of the {} written are under {} MB.", percent(small as f64, all as f64), count(all, "base file"), SMALL_FILE / 1_000_000),
            advice: "Readers pay for each file. Commit less often, use fewer partitions, or run clustering.",
        })
    }

    fn skew(&self) -> Option<Finding> {
        let ((name, bytes), partitions) = (self.summary.largest.first()?, self.summary.partitions);
        let (bytes, all) = (*bytes as f64, self.summary.bytes());
        (partitions >= FEWEST_PARTITIONS && bytes * 2.0 > all).then(|| Finding {
            severity: Severity::Note,
            title: "Partition skew",
            detail: format!(
                "{name} took {} of the bytes written to {}.",
                percent(bytes, all),
                count(partitions, "partition")
            ),
            advice: "Writes and compactions wait for their largest partition.",
        })
    }

    fn pending(&self) -> Option<Finding> {
        let mut young = self.unfinished().filter(|it| self.overdue(*it).is_none());
        let Head {
            action, requested, ..
        } = young.next()?;
        Some(Finding {
            severity: Severity::Note,
            title: "Work in progress",
            detail: format!(
                "The {action} {requested} is pending.{}",
                others(young.count(), "instant")
            ),
            advice: "That is normal while a job runs. After a day it counts as stuck.",
        })
    }

    fn idle(&self) -> Option<Finding> {
        let idle = self.now - self.summary.last_write?;
        (idle > IDLE_AFTER).then(|| Finding {
            severity: Severity::Note,
            title: "No recent writes",
            detail: format!("Nothing has been written for {}.", length(idle)),
            advice: "If the table should be live, check its writer, and on a mirror `lakemirror status`.",
        })
    }
}

fn others(number: usize, noun: &str) -> String {
    match number {
        0 => String::new(),
        _ => format!(
            " The same goes for {}.",
            count(number, &format!("more {noun}"))
        ),
    }
}

fn length(span: TimeDelta) -> String {
    human::duration(span.to_std().unwrap_or_default())
}

fn median(durations: &mut [TimeDelta]) -> Option<TimeDelta> {
    durations.sort();
    (durations.len() >= RECENT_WRITES).then(|| durations[durations.len() / 2])
}
