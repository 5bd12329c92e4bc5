//! What a run did to each table, and to all.

use std::collections::BTreeMap;
use std::time::Instant;

use lakemirror_engine::{
    Location, Outcome, Problem, Report, Scope, Scrub, TableState, Time, Totals,
};
use serde::Serialize;

use crate::clock::now;
use crate::exit::Exit;
use crate::human;
use crate::output::Output;
use lakemirror_engine::fleet::Target;

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename = "table")]
pub struct TableResult {
    pub table: String,
    pub source: Location,
    pub mirror: Location,
    pub format: String,
    pub scope: Scope,
    pub state: TableState,
    pub generation: u32,
    pub last_instant: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
    /// What an unfinished table waits for.
    pub progress: Option<String>,
    pub problem: Option<Problem>,
    pub warnings: Vec<Problem>,
    /// The scrub that these passes worked on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrub: Option<Scrub>,
    /// When `watch` printed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Its writer has only begun to create it, so it does not count.
    #[serde(skip)]
    pub is_no_table: bool,
    /// The last pass asked for another.
    #[serde(skip)]
    is_unfinished: bool,
    #[serde(skip)]
    began: Time,
}

impl TableResult {
    pub fn new(target: &Target) -> Self {
        Self {
            table: target.name(),
            source: target.source(),
            mirror: target.mirror(),
            format: target.table.format.clone(),
            scope: target.subscription.scope,
            state: TableState::Behind,
            generation: 0,
            last_instant: None,
            totals: Totals::default(),
            progress: None,
            problem: None,
            warnings: Vec::new(),
            scrub: None,
            time: None,
            is_no_table: false,
            is_unfinished: false,
            began: now(),
        }
    }

    pub fn add(&mut self, report: &Report) {
        if let Outcome::Busy(lease) = &report.outcome {
            self.progress = Some(format!("waiting for the lease of {}", lease.owner));
            return;
        }
        let checkpoint = &report.checkpoint;
        self.totals += report.totals;
        self.state = checkpoint.state;
        self.generation = checkpoint.generation;
        self.last_instant.clone_from(&checkpoint.last_instant);
        self.progress.clone_from(&checkpoint.progress);
        self.problem = (checkpoint.problem.clone()).filter(|_| self.state != TableState::Paused);
        for warning in checkpoint
            .warnings
            .iter()
            .chain(&checkpoint.long_wait(now()))
        {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
        self.is_no_table = report.found_no_table();
        self.is_unfinished = matches!(report.outcome, Outcome::Unfinished(_));
        let scrubs = &checkpoint.scrubs;
        let unfinished = (scrubs.unfinished.as_ref()).filter(|it| it.holds || self.is_unfinished);
        let finished = (scrubs.last.as_ref()).filter(|it| it.finished >= Some(self.began));
        self.scrub = unfinished.or(finished).cloned();
    }

    /// Something was written, or the table is not simply in sync.
    pub fn is_news(&self) -> bool {
        self.state != TableState::InSync || self.totals != Totals::default() || self.scrub.is_some()
    }

    /// The table is in sync, but the run ended before its scrub did.
    fn left_a_scrub(&self) -> bool {
        self.state == TableState::InSync
            && self.scrub.as_ref().is_some_and(|it| it.finished.is_none())
    }

    pub fn print_no_table(&self, output: &Output) {
        output.note(format_args!(
            "{} is no table yet: its writer has only begun to create it.",
            self.source
        ));
    }

    pub fn print(&self, output: &Output) {
        let mut details = changes(&self.totals);
        details.extend(self.last_instant.iter().map(|it| format!("at {it}")));
        if self.generation > 1 {
            details.push(format!("generation {}", self.generation));
        }
        details.extend(self.scrub.as_ref().map(human::scrub));
        details.extend(self.progress.clone());
        let prefix = (self.time.map(|it| it.format("%FT%TZ ").to_string())).unwrap_or_default();
        let (state, table, details) = (self.state.name(), &self.table, details.join(", "));
        let line = format!("{prefix}{state:<8} {table}  {details}");
        output.result(self, line.trim_end());
    }

    pub fn print_problems(&self, output: &Output) {
        for warning in &self.warnings {
            output.warning(format_args!("table {}: {warning}", self.table));
        }
        if self.left_a_scrub() {
            output.error(format_args!(
                "table {}: its scrub is not finished. Run the command again to go on.",
                self.table
            ));
        }
        if let Some(problem) = &self.problem {
            output.error(format_args!("table {}: {problem}", self.table));
        }
    }
}

fn changes(totals: &Totals) -> Vec<String> {
    let objects = |count| human::count(count, "object");
    let mut changes = Vec::new();
    if totals.copied > 0 {
        let bytes = human::bytes(totals.bytes);
        changes.push(format!("copied {} ({bytes})", objects(totals.copied)));
    }
    if totals.deleted > 0 {
        changes.push(format!("deleted {}", objects(totals.deleted)));
    }
    if totals.set_aside > 0 {
        changes.push(format!("set aside {}", objects(totals.set_aside)));
    }
    changes
}

pub struct Summary {
    started: Instant,
    states: BTreeMap<TableState, usize>,
    totals: Totals,
    warnings: usize,
    /// Problems that belong to no table, such as a folder that cannot be searched.
    errors: usize,
}

impl Summary {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            states: BTreeMap::new(),
            totals: Totals::default(),
            warnings: 0,
            errors: 0,
        }
    }

    pub fn add(&mut self, result: &TableResult) {
        *self.states.entry(result.state).or_default() += 1;
        self.totals += result.totals;
        self.warnings += result.warnings.len();
        self.errors += usize::from(result.left_a_scrub());
    }

    pub fn report_error(&mut self, output: &Output, problem: &Problem) {
        output.error(problem);
        self.errors += 1;
    }

    pub fn finish(self, output: &Output) -> Exit {
        use TableState::{InSync, Paused, Promoted};
        let (
            elapsed,
            Totals {
                copied,
                bytes,
                deleted,
                set_aside,
            },
        ) = (self.started.elapsed(), self.totals);
        let json = serde_json::json!({
            "type": "summary",
            "tables": self.states.values().sum::<usize>(),
            "states": self.states,
            "copied": copied,
            "bytes": bytes,
            "deleted": deleted,
            "set_aside": set_aside,
            "warnings": self.warnings,
            "errors": self.errors,
            "seconds": elapsed.as_secs_f64(),
        });
        let mut parts = changes(&self.totals);
        if parts.is_empty() {
            parts.push("nothing written".to_owned());
        }
        for (count, noun) in [(self.warnings, "warning"), (self.errors, "other error")] {
            parts.extend((count > 0).then(|| human::count(count, noun)));
        }
        let (states, elapsed) = (human::states(&self.states), human::duration(elapsed));
        output.result(json, format!("{states}; {}; {elapsed}", parts.join(", ")));
        let settled = |state: &TableState| matches!(state, InSync | Paused | Promoted);
        Exit::success_if(self.errors == 0 && self.states.keys().all(settled))
    }
}
