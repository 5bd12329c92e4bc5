//! The lease, the queue and writes whose outcome is unknown.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lakemirror_engine::state::{Acquired, Controls, Lease, Saved, TableRecord, Then};
use lakemirror_engine::{Checkpoint, Location, Result, Scope, StateStore, Time};
use lakemirror_simulation::{DeliveryFaults, Faults, PaimonModel, Saboteur, Simulation};

use super::lies::Careless;
use super::{assert_caught, timeline};

const NOT_CAUGHT_UP: &[&str] = &["after the last event"];
const ANY_BAD_WRITE: &[&str] = &["after writing", "after deleting"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lax {
    GrantsEveryLease,
    IgnoresTheDirtyFlag,
    /// It releases a lease that should be left to expire.
    ReleasesAtOnce,
}

impl Saboteur for Lax {
    fn state(&self, honest: Arc<dyn StateStore>) -> Arc<dyn StateStore> {
        Arc::new(LaxState(honest, *self))
    }
}

struct LaxState(Arc<dyn StateStore>, Lax);

#[async_trait]
impl StateStore for LaxState {
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    async fn acquire(&self, mirror: &Location, lease: &Lease, now: Time) -> Result<Acquired> {
        if self.1 == Lax::GrantsEveryLease {
            self.0.unlock(mirror).await?;
        }
        self.0.acquire(mirror, lease, now).await
    }

    async fn save(
        &self,
        mirror: &Location,
        owner: &str,
        checkpoint: &Checkpoint,
        then: Then,
    ) -> Result<Saved> {
        let then = match (self.1, then) {
            (Lax::IgnoresTheDirtyFlag, Then::ReleaseIfClean)
            | (Lax::ReleasesAtOnce, Then::ExpireAt(_)) => Then::Release,
            _ => then,
        };
        self.0.save(mirror, owner, checkpoint, then).await
    }

    async fn unlock(&self, mirror: &Location) -> Result<Option<Lease>> {
        self.0.unlock(mirror).await
    }

    async fn set_controls(&self, mirror: &Location, controls: &Controls) -> Result<()> {
        self.0.set_controls(mirror, controls).await
    }

    async fn table(&self, mirror: &Location) -> Result<Option<TableRecord>> {
        self.0.table(mirror).await
    }

    async fn tables(&self) -> Result<Vec<TableRecord>> {
        self.0.tables().await
    }

    async fn forget(&self, mirror: &Location) -> Result<()> {
        self.0.forget(mirror).await
    }

    async fn put_document(&self, collection: &str, id: &str, json: &str) -> Result<()> {
        self.0.put_document(collection, id, json).await
    }

    async fn delete_document(&self, collection: &str, id: &str) -> Result<()> {
        self.0.delete_document(collection, id).await
    }

    async fn documents(&self, collection: &str) -> Result<Vec<(String, String)>> {
        self.0.documents(collection).await
    }
}

/// A late upload can do harm. A late copy fails once the source has dropped its object.
fn deaf(faults: &mut Faults) {
    (faults.unanswered, faults.streams_copies) = (60, true);
    (faults.lost_event, faults.late_event, faults.outage) = (0, 0, None);
}

#[test]
fn two_passes_at_once() {
    let busy = timeline().adjust_faults(|faults| {
        faults.batch_window = Duration::from_millis(100);
        (faults.slow_request, faults.streams_copies) = (100, true);
    });
    assert_caught(busy, Lax::GrantsEveryLease, ANY_BAD_WRITE);
}

#[test]
fn release_despite_the_dirty_flag() {
    let eager = timeline().adjust_faults(|faults| {
        (faults.batch_window, faults.outage) = (Duration::from_millis(20), None);
        (faults.lost_event, faults.late_event, faults.repeated_event) = (0, 0, 0);
    });
    assert_caught(eager, Lax::IgnoresTheDirtyFlag, NOT_CAUGHT_UP);
}

#[test]
fn visibility_timeout_shorter_than_the_lease() {
    let habits = DeliveryFaults {
        short_visibility: true,
        ..DeliveryFaults::default()
    };
    assert_caught(timeline(), habits, NOT_CAUGHT_UP);
}

#[test]
fn sweep_without_a_message_behind_it() {
    let habits = DeliveryFaults {
        sweeps_without_message: true,
        ..DeliveryFaults::default()
    };
    let sweeping = timeline().adjust_faults(|faults| (faults.sweeps, faults.crash) = (3, 300));
    assert_caught(sweeping, habits, NOT_CAUGHT_UP);
}

#[test]
fn unanswered_write_sent_again() {
    let honest = timeline()
        .stressing(&["failure", "archival"])
        .adjust_faults(deaf);
    let symptoms = [ANY_BAD_WRITE, NOT_CAUGHT_UP].concat();
    assert_caught(honest, Careless::RetriesUnansweredWrites, &symptoms);
}

#[test]
fn release_after_an_unanswered_write() {
    let honest = timeline()
        .stressing(&["rollback", "clean"])
        .adjust_faults(deaf);
    let symptoms = [ANY_BAD_WRITE, NOT_CAUGHT_UP].concat();
    assert_caught(honest, Lax::ReleasesAtOnce, &symptoms);
}

#[test]
fn unconditional_writes_of_a_stalled_pass() {
    let stalling = timeline()
        .stressing(&["version 9", "archival", "properties"])
        .adjust_faults(|faults| faults.stall = 60);
    assert_caught(stalling, Careless::IgnoresConditions, &["moved backwards"]);
}

/// What a stalled pass writes of the branch may land after the branch has gone.
fn dropped_branch() -> Simulation {
    Simulation::new::<PaimonModel>(Scope::Timeline)
        .stressing(&["stalls"])
        .telling("append tag branch append-to-branch append-to-branch drop-branch")
}

#[test]
fn unrevoked_drafts_of_a_stalled_pass() {
    assert_caught(
        dropped_branch(),
        Careless::HidesDrafts,
        &["after writing branch/"],
    );
}

#[test]
fn no_second_look_after_a_stalled_pass() {
    let saboteur = DeliveryFaults {
        loses_second_looks: true,
        ..DeliveryFaults::default()
    };
    assert_caught(dropped_branch(), saboteur, &["is left over"]);
}

#[test]
fn a_late_delete_that_is_not_waited_out() {
    let paimon = |story| {
        let simulation = Simulation::new::<PaimonModel>(Scope::Timeline);
        simulation.stressing(&["late deletes"]).telling(story)
    };
    let hudi = timeline()
        .stressing(&["version 6", "late deletes"])
        .telling("create, commit, commit, wait, upgrade, wait, downgrade, commit");
    for (honest, symptom) in [
        (hudi, "lost without a cause"),
        (
            paimon("append tag append expire roll-back append"),
            "LATEST points at",
        ),
        (
            paimon("append tag branch append-to-branch drop-branch branch append-to-branch"),
            "lacks its own",
        ),
    ] {
        honest.run_all(0..300).unwrap();
        assert_caught(honest, Careless::HidesNotices, &[symptom]);
    }
}
