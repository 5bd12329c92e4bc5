//! One table's line of `status`.

use std::collections::BTreeMap;
use std::time::Duration;

use lakemirror_engine::margin::Margin;
use lakemirror_engine::state::Lease;
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{
    Checkpoint, Location, Problem, ProblemKind, Scope, Scrub, TableState, Time,
};
use serde::Serialize;

use super::kept::Kept;
use super::margin;
use crate::app::App;
use crate::clock::now;
use crate::human;
use lakemirror_engine::fleet::Recorded;

#[derive(Serialize)]
pub struct Standing {
    pub table: String,
    pub source: Option<Location>,
    pub mirror: Location,
    pub format: Option<String>,
    pub scope: Scope,
    pub generation: u32,
    pub state: TableState,
    /// `None` where it is not known.
    pub lag_seconds: Option<f64>,
    pub last_instant: Option<String>,
    /// When a pass or a sweep last read the source.
    pub last_contact: Option<Time>,
    /// This command asked the source, so state and lag are of now.
    pub checked: bool,
    /// Why it could not.
    pub source_error: Option<Problem>,
    pub progress: Option<String>,
    pub problem: Option<Problem>,
    pub warnings: Vec<Problem>,
    pub next_command: Option<String>,
    pub lease: Option<Lease>,
    pub resync_pending: bool,
    /// Since when it waits for its source's writer; `progress` says for what.
    pub waiting_since: Option<Time>,
    pub last_scrub: Option<Scrub>,
    pub unfinished_scrub: Option<Scrub>,
    /// Only for a table that does not keep up, and whose source was asked.
    #[serde(serialize_with = "margin::serialize")]
    pub margin: Option<Margin>,
    /// Only for a replica with a retention.
    pub kept: Option<Kept>,
}

impl Standing {
    pub fn recorded(table: &Recorded, sweeps: &BTreeMap<String, Swept>) -> Self {
        let (record, checkpoint) = (&table.record, &table.record.checkpoint);
        let idle = record.state() == TableState::InSync;
        // A sweep that finds no change runs no pass, and so leaves no checkpoint.
        let swept = checkpoint
            .subscription
            .as_ref()
            .and_then(|id| sweeps.get(id));
        let swept = swept.filter(|_| idle).map(|swept| swept.started);
        let mut standing = Self {
            table: table.name(),
            source: checkpoint.source.clone(),
            mirror: record.mirror.clone(),
            format: checkpoint.format.clone(),
            scope: checkpoint.scope,
            generation: checkpoint.generation,
            state: record.state(),
            lag_seconds: idle.then_some(0.0),
            last_instant: checkpoint.last_instant.clone(),
            last_contact: checkpoint.last_contact.max(swept),
            checked: false,
            source_error: None,
            progress: checkpoint.progress.clone(),
            problem: checkpoint.problem.clone(),
            warnings: checkpoint.warnings.clone(),
            next_command: None,
            lease: record.lease.clone().filter(|lease| lease.is_live(now())),
            resync_pending: record.pending_resync().is_some(),
            waiting_since: checkpoint.waiting_since,
            last_scrub: checkpoint.scrubs.last.clone(),
            unfinished_scrub: checkpoint.scrubs.unfinished.clone(),
            margin: None,
            kept: checkpoint.kept.as_ref().map(Kept::of),
        };
        if !idle {
            standing.set_behind_since(checkpoint.behind_since);
        }
        if record.lease.is_some() && standing.lease.is_none() && checkpoint.stall.is_none() {
            standing.note_broken_pass();
        }
        standing
    }

    /// The pass may have died over a change that it never recorded.
    fn note_broken_pass(&mut self) {
        if self.state == TableState::InSync {
            (self.state, self.lag_seconds) = (TableState::Behind, None);
        }
        if matches!(self.state, TableState::Behind | TableState::Backfilling) {
            let before = self
                .progress
                .take()
                .filter(|_| self.waiting_since.is_some());
            self.progress = before.or_else(|| Some("its last pass broke off".to_owned()));
        }
    }

    pub fn set_behind_since(&mut self, since: Option<Time>) {
        let age = |since: Time| (now() - since).num_milliseconds().max(0) as f64 / 1000.0;
        self.lag_seconds = since.map(age);
    }

    pub fn lag(&self) -> Option<Duration> {
        self.lag_seconds.map(Duration::from_secs_f64)
    }

    /// Whether the mirror lags by more than `limit`, or may do so for all that is known.
    pub fn may_lag_over(&self, limit: Duration) -> bool {
        let is_known = self.checked || self.state != TableState::InSync;
        match self.state {
            TableState::Promoted => false,
            _ if is_known => self.lag().is_none_or(|lag| lag > limit),
            _ => self
                .last_contact
                .is_none_or(|contact| contact + limit < now()),
        }
    }

    pub fn is_at_risk(&self) -> bool {
        self.margin.is_some_and(|it| it.is_low())
    }

    pub fn margin_warning(&self) -> Option<String> {
        let margin = self.margin.filter(Margin::is_low)?;
        Some(margin::warning(&margin, self.scope))
    }

    pub fn advise(&mut self, app: &App, table: &Recorded) {
        let on_mirror = |command| Some(app.command_line(command, &[&self.mirror]));
        let on_both = |command: &str| {
            let command = match self.scope {
                Scope::Timeline => command.to_owned(),
                Scope::Table => format!("{command} --scope table"),
            };
            Some(app.command_line(&command, &[self.source.as_ref()?, &self.mirror]))
        };
        let kind = self.problem.as_ref().map(|problem| problem.kind);
        self.next_command = match (self.state, kind) {
            (TableState::Paused, _) => on_mirror("resume"),
            (TableState::Held, _) => on_mirror("resync"),
            (TableState::Failed, Some(ProblemKind::Denied)) => on_both("doctor"),
            (TableState::Failed, _) => on_both("sync"),
            (TableState::Behind | TableState::Backfilling, _)
                if self.lease.is_none() && !table.subscribed && self.waiting_since.is_none() =>
            {
                on_both("sync")
            }
            _ => None,
        };
    }

    /// What the columns have no room for, with labels.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        if let Some(Problem {
            object,
            cause,
            remedy,
            ..
        }) = &self.problem
        {
            details.push(("cause", format!("{object}: {cause}")));
            details.push(("remedy", remedy.clone()));
        }
        details.extend(self.progress.iter().map(|it| ("progress", it.clone())));
        if self.waiting_since.is_some() {
            let since = human::ago(self.waiting_since);
            details.push((
                "waiting",
                format!("for the source's writer, first seen {since}"),
            ));
            details.push(("remedy", Checkpoint::WAIT_REMEDY.to_owned()));
        }
        details.extend(
            self.margin
                .iter()
                .map(|it| ("margin", margin::describe(it))),
        );
        let mended = self.last_scrub.iter().filter(|it| it.mended > 0);
        for scrub in mended.chain(&self.unfinished_scrub) {
            let began = human::ago(Some(scrub.started));
            details.push((
                "scrub",
                format!("{}; it began {began}", human::scrub(scrub)),
            ));
        }
        details.extend(self.warnings.iter().map(|it| ("warning", it.to_string())));
        if let Some(lease) = self
            .lease
            .as_ref()
            .filter(|_| self.state != TableState::InSync)
        {
            details.push(("lease", format!("held by {}", lease.owner)));
        }
        if self.resync_pending {
            details.push(("resync", "requested, and not yet finished".to_owned()));
        }
        details.extend(self.next_command.iter().map(|it| ("next", it.clone())));
        details
    }
}
