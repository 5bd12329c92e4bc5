//! What this process knows of its tables that their checkpoints do not say yet.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lakemirror_engine::fleet::{Recorded, Target};
use lakemirror_engine::margin::Margin;
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::{
    Location, Observer, Plan, Result, StateStore, TableState, Time, Totals, Write,
};

use super::meter::Tally;
use crate::clock::now;
use crate::commands::status::Standing;
use crate::passes::TableResult;

#[derive(Default)]
pub struct Board(Mutex<BTreeMap<Location, Entry>>);

#[derive(Clone)]
struct Entry {
    target: Target,
    tally: Tally,
    totals: Totals,
    passes: u64,
    failures: u64,
    /// A pass that fails may be unable to save that.
    has_failed: bool,
    is_no_table: bool,
    /// A pass saves its checkpoint when it ends, and a paused table has no pass.
    behind_since: Option<Time>,
    margin: Option<Margin>,
    /// When the lookout last asked the source.
    looked: Option<Time>,
}

/// One followed table, as it stands now.
pub struct Followed {
    pub recorded: Recorded,
    pub standing: Standing,
    /// Since the process began.
    pub totals: Totals,
    pub failures: u64,
    passes: u64,
}

impl Board {
    fn entries(&self) -> MutexGuard<'_, BTreeMap<Location, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, mirror: &Location, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.entries().get_mut(mirror) {
            change(entry);
        }
    }

    pub fn add(&self, target: &Target, tally: Tally) {
        let entry = Entry {
            target: target.clone(),
            tally,
            totals: Totals::default(),
            passes: 0,
            failures: 0,
            has_failed: false,
            is_no_table: false,
            behind_since: None,
            margin: None,
            looked: None,
        };
        self.entries().insert(target.mirror(), entry);
    }

    pub fn remove(&self, mirror: &Location) {
        self.entries().remove(mirror);
    }

    /// The source has changed, or cannot be asked. The pass's plan will tell since when.
    pub fn fell_behind(&self, mirror: &Location) {
        self.change(mirror, |entry| {
            entry.behind_since.get_or_insert_with(now);
        });
    }

    pub fn passed(&self, target: &Target, result: &TableResult) {
        self.change(&result.mirror, |entry| {
            entry.target = target.clone();
            entry.passes += 1;
            entry.has_failed = result.state == TableState::Failed;
            entry.failures += u64::from(entry.has_failed);
            entry.is_no_table = result.is_no_table;
            if matches!(result.state, TableState::InSync | TableState::Promoted) {
                (entry.behind_since, entry.margin, entry.looked) = (None, None, None);
            }
        });
    }

    /// Takes what the source said of `table` just now, unless a pass has ended meanwhile.
    pub fn looked(&self, table: &Followed, probed: &Standing) {
        self.change(&probed.mirror, |entry| {
            if entry.passes != table.passes && entry.behind_since.is_none() {
                return;
            }
            entry.margin = probed.margin;
            if probed.checked {
                entry.looked = Some(now());
                entry.behind_since = match probed.lag() {
                    Some(lag) if lag.is_zero() => None,
                    Some(lag) => Some(now() - lag),
                    None => entry.behind_since.or(entry.looked),
                };
            }
        });
    }

    pub async fn tables(&self, state: &dyn StateStore) -> Result<Vec<Followed>> {
        let records = state.tables().await?.into_iter();
        let mut records: BTreeMap<_, _> = records.map(|it| (it.mirror.clone(), it)).collect();
        let entries = self.entries().clone().into_iter();
        let tables = entries.filter(|(_, entry)| !entry.is_no_table);
        let followed = tables.map(|(mirror, entry)| {
            let record = records.remove(&mirror);
            entry.beside(record.unwrap_or_else(|| TableRecord::new(mirror)))
        });
        Ok(followed.collect())
    }
}

impl Entry {
    fn beside(self, record: TableRecord) -> Followed {
        let mut recorded = Recorded::new(record, &[]);
        recorded.target = Some(self.target);
        let mut standing = Standing::recorded(&recorded, &BTreeMap::new());
        standing.last_contact = (standing.last_contact.max(self.looked)).max(self.tally.contact());
        standing.margin = self.margin;
        let saved = recorded.record.checkpoint.behind_since;
        match self.behind_since.into_iter().chain(saved).min() {
            Some(since) => standing.set_behind_since(Some(since)),
            None if self.looked.is_some() => standing.lag_seconds = Some(0.0),
            None => {}
        }
        standing.state = match standing.state {
            state @ (TableState::Paused | TableState::Promoted) => state,
            _ if self.has_failed => TableState::Failed,
            TableState::InSync if self.behind_since.is_some() => TableState::Behind,
            state => state,
        };
        Followed {
            recorded,
            standing,
            totals: self.totals,
            failures: self.failures,
            passes: self.passes,
        }
    }
}

impl Observer for Board {
    fn planned(&self, mirror: &Location, plan: &Plan) {
        if let Some(since) = plan.oldest_change {
            self.change(mirror, |entry| entry.behind_since = Some(since));
        }
    }

    fn wrote(&self, mirror: &Location, write: &Write) {
        self.change(mirror, |entry| entry.totals.count(write));
    }
}
