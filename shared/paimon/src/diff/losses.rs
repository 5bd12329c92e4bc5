//! The losses that no expiry, rollback or drop explains, and so hold a table.

use lakemirror_engine::{Problem, ProblemKind, Result, Scope};

use super::records::RecordDiff;
use crate::manifests::Flaw;
use crate::metadata::Schema;
use crate::names::{Branch, Chain, Item, Name};
use crate::options;
use crate::records::Records;

pub struct Losses<'a> {
    pub source: &'a Records<'a>,
    pub mirror: &'a Records<'a>,
    pub scope: Scope,
    /// An operator accepts those that leave the source a table.
    pub are_accepted: bool,
}

impl Losses<'_> {
    /// What the records alone show. Accepted holes count as expired.
    pub fn check(&self, diff: &mut RecordDiff) -> Result<()> {
        let Self { source, mirror, .. } = *self;
        if let (Some(first), None) = (mirror.first_schema(), source.first_schema()) {
            return Err(self.held(&first, "the source has lost every schema"));
        }
        let newest = |records: &Records| records.newest_snapshot(&Branch::Main);
        if let (Some(newest), None) = (newest(mirror), newest(source)) {
            return Err(self.held(&newest, "the source has lost every snapshot"));
        }
        if let Some(first) = self.first_schema_of_another_table() {
            return Err(Problem::new(
                ProblemKind::Recreated,
                source.reader.url(&first.to_string()),
                "the source is another table, created at the same path",
                "Run `lakemirror resync` to replace the replica, or `lakemirror promote` to keep it",
            ));
        }
        if let Some(snapshot) = diff.holes.first().filter(|_| !self.are_accepted) {
            return Err(Problem::held(
                source.reader.url(&snapshot.to_string()),
                "the source has lost this snapshot and kept others on both sides of it, which no expiry or rollback does",
                ACCEPT_REMEDY,
            ));
        }
        diff.expired.append(&mut diff.holes);
        Ok(())
    }

    /// An `rm -r` that takes the newest snapshots first looks like a rollback, but for LATEST, which
    /// `RollbackHelper` points at the newest one that stays. A fast-forward may leave no LATEST.
    pub fn unconfirmed_rollback(&self, diff: &RecordDiff) -> Option<Problem> {
        let (source, main) = (self.source, &Branch::Main);
        let (theirs, ours) = (
            source.newest_snapshot(main)?,
            self.mirror.newest_snapshot(main)?,
        );
        let latest = source.hint(&main.name(Item::Latest(Chain::Snapshots)));
        let is_confirmed = latest <= source.ids(main, Chain::Snapshots).pop_last();
        (theirs < ours && !is_confirmed && !diff.incoming.contains_key(&theirs))
            .then(|| self.held(&ours, "it is gone, and LATEST does not tell of a rollback"))
    }

    /// A branch that the table's own options name was not dropped: without it, the table cannot be
    /// opened, and `AbstractFileStoreTable.deleteBranch` refuses a fallback branch.
    pub fn check_branches_read(&self, schema: &Schema) -> Result<()> {
        for branch in options::branches_read(schema) {
            if let Some(id) = self.mirror.schema_ids(&branch).pop_last()
                && self.source.schema_ids(&branch).is_empty()
                && !self.are_accepted
            {
                return Err(Problem::held(
                    (self.source.reader).url(&branch.name(Item::Schema(id)).to_string()),
                    "the source has lost this branch, which the table's options still name",
                    ACCEPT_REMEDY,
                ));
            }
        }
        Ok(())
    }

    /// No rollback or fast-forward gives the first schema another creation time, or brings one
    /// that has a lower id and is younger.
    fn first_schema_of_another_table(&self) -> Option<Name> {
        let Self { source, mirror, .. } = *self;
        let (theirs, ours) = (source.first_schema()?, mirror.first_schema()?);
        let created = |records: &Records, name: &Name| {
            Some(Schema::decode(records.bytes(name)?).ok()?.time_millis)
        };
        let (their_time, our_time) = (created(source, &theirs)?, created(mirror, &ours)?);
        let is_another =
            theirs == ours && their_time != our_time || theirs < ours && their_time > our_time;
        (is_another && !mirror.root_names().is_empty()).then_some(theirs)
    }

    /// Old data files are read with their own schema, so not even a resync may drop it.
    pub fn schema_in_use(&self, schema: &Name) -> Problem {
        let cause = "the source has lost this schema, which a snapshot or a data file still uses";
        self.held(schema, cause)
    }

    pub fn no_whole_snapshot(&self, newest: &Name, flaw: &Flaw) -> Problem {
        let cause = format!(
            "the source has dropped snapshots or tags, and this, its newest snapshot, is not whole: {} {}",
            flaw.key, flaw.cause
        );
        self.held(newest, &cause)
    }

    fn held(&self, name: &Name, cause: &str) -> Problem {
        let remedy = match self.scope {
            Scope::Table => {
                "The mirror is unchanged: run `lakemirror repair` to put back what is lost, or `lakemirror promote`"
            }
            Scope::Timeline => {
                "The mirror is unchanged: run `lakemirror repair` to put the lost metadata back"
            }
        };
        Problem::held(self.source.reader.url(&name.to_string()), cause, remedy)
    }
}

const ACCEPT_REMEDY: &str = "The mirror is unchanged: run `lakemirror repair` to put it back, or `lakemirror resync` to accept the loss";
