//! What is wrong with the source's metadata table.
//!
//! The checkpoint keeps it, as the evidence may go: with the replica's discarded copy, or with the
//! commit that names a lost file.

use lakemirror_engine::{Context, Cursor, Next, Plan, Problem, ProblemKind, Time};
use serde::{Deserialize, Serialize};

use super::cursor::idle;
use crate::table::state::TableState;

const FIELD: &str = "metadataTableDamage";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Damage {
    /// When its timeline or history last gained a file, and which.
    #[serde(default)]
    last_write: Option<(Time, String)>,
    /// Of the data table. An index is dropped with no instant.
    #[serde(default)]
    properties_etag: String,
    #[serde(rename = "damage")]
    pub problem: Problem,
}

impl Damage {
    pub fn new(data: &TableState, metadata: Option<&TableState>, problem: Problem) -> Self {
        Self {
            last_write: metadata.and_then(last_write),
            properties_etag: data.file.fetched.object.etag.clone(),
            problem,
        }
    }

    /// The stored one, unless a write may have mended it. An `rm -r` changes the timeline too.
    pub fn recall(cursor: &Cursor, data: &TableState, metadata: &TableState) -> Option<Self> {
        cursor.get::<Self>(FIELD).filter(|damage| {
            damage.properties_etag == data.file.fetched.object.etag
                && last_write(metadata) <= damage.last_write
        })
    }

    pub fn store(&self, cursor: &mut Cursor) {
        cursor.set(FIELD, self);
    }
}

fn last_write(table: &TableState) -> Option<(Time, String)> {
    let instants = table.timeline().files().map(|file| &file.object);
    let objects = (instants.chain(table.listed.manifests.values()))
        .chain(table.listed.history_files.values());
    objects.map(|it| (it.modified, it.key.clone())).max()
}

/// A denied or failed read is no damage: it fails the pass.
pub(super) fn is_damage(problem: &Problem) -> bool {
    problem.holds() || problem.kind == ProblemKind::Invalid
}

pub(super) fn give_up(
    context: &Context<'_>,
    (data, metadata): (&TableState, &TableState),
    damage: Problem,
) -> Plan {
    let mut plan = idle(context, Next::More);
    Damage::new(data, Some(metadata), damage).store(&mut plan.cursor);
    plan.backfill = true;
    plan
}
