//! The Paimon planner against its model writer, and proof that the model's checks can fail.

use lakemirror_engine::{Plan, Scope};
use lakemirror_simulation::{PaimonModel, Simulation, Tampering};

const SEEDS: u64 = 150;

fn keeps_its_promises(scope: Scope) {
    let tally = Simulation::new::<PaimonModel>(scope)
        .run_all(0..SEEDS)
        .unwrap();
    println!("{tally}");
    tally.check_excuses().unwrap();
}

#[test]
fn scope_timeline_keeps_its_promises() {
    keeps_its_promises(Scope::Timeline);
}

#[test]
fn scope_table_keeps_its_promises() {
    keeps_its_promises(Scope::Table);
}

#[test]
fn a_seed_replays_identically() {
    let run = || {
        Simulation::new::<PaimonModel>(Scope::Table)
            .run(3, true)
            .trace
    };
    assert!(run().len() > 100 && run() == run());
}

fn run_last(plan: &mut Plan, purpose: &str) {
    plan.stages.sort_by_key(|stage| stage.purpose == purpose);
}

fn run_first(plan: &mut Plan, purpose: &str) {
    plan.stages.sort_by_key(|stage| stage.purpose != purpose);
}

fn leave_out(plan: &mut Plan, purpose: &str) {
    plan.stages.retain(|stage| stage.purpose != purpose);
}

#[test]
fn breaking_any_ordering_rule_is_caught() {
    for (tampering, expected) in [
        (Tampering(|plan| run_last(plan, "data file")), "lacks"),
        (
            Tampering(|plan| run_last(plan, "manifest")),
            "lacks manifest/",
        ),
        (
            Tampering(|plan| run_last(plan, "manifest list")),
            "lacks manifest/",
        ),
        (Tampering(|plan| run_last(plan, "schema")), "lacks its own"),
        (Tampering(|plan| run_first(plan, "tag")), "lacks"),
        (
            Tampering(|plan| run_first(plan, "hint")),
            "LATEST points at",
        ),
        (Tampering(|plan| run_last(plan, "hint")), "LATEST points at"),
        (
            Tampering(|plan| run_last(plan, "expired snapshot")),
            "lacks",
        ),
        (
            Tampering(|plan| leave_out(plan, "keep what goes")),
            "not set aside",
        ),
        (
            Tampering(|plan| {
                run_first(plan, "unreachable file");
                run_first(plan, "keep what goes");
            }),
            "lacks manifest/",
        ),
    ] {
        let simulation = Simulation::new::<PaimonModel>(Scope::Table).sabotaged(tampering);
        let failure = simulation.run_all(0..SEEDS).unwrap_err();
        assert!(failure.violation.contains(expected), "{failure:?}");
    }
}
