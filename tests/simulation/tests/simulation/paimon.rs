//! The Paimon planner against its model writer, and proof that the model's checks can fail.

use lakemirror_engine::{Plan, Scope, Write};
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
fn scope_timeline_keeps_its_promises_when_writes_outlive_their_lease() {
    let stalling = Simulation::new::<PaimonModel>(Scope::Timeline).stressing(&["stalls"]);
    stalling.run_all(0..1000).unwrap();
}

#[test]
fn a_rollback_does_not_point_at_a_snapshot_whose_delete_may_still_land() {
    let simulation = Simulation::new::<PaimonModel>(Scope::Timeline)
        .stressing(&["late deletes"])
        .adjust_faults(|faults| faults.stalled_delete = 700)
        .telling("append tag append append append expire expire roll-back append");
    simulation.run_all(0..1000).unwrap();
}

const WIPED_BRANCH: &str = "append tag branch append-to-branch wipe";

fn tell(story: &'static str) {
    let simulation = Simulation::new::<PaimonModel>(Scope::Table).telling(story);
    simulation.run_all(0..10).unwrap();
}

#[test]
fn a_file_goes_with_the_changelog_that_added_it_once_the_source_has_deleted_it() {
    tell("long-changelogs append append append overwrite expire expire expire");
}

#[test]
fn a_file_goes_with_its_changelog_though_a_replaced_tag_has_left_it_in_the_source() {
    let story = "long-changelogs producer alter append overwrite expire tag overwrite expire \
                 tag append expire append expire append";
    let simulation = Simulation::new::<PaimonModel>(Scope::Table).telling(story);
    simulation.run_all(0..400).unwrap();
}

#[test]
fn the_sweep_follows_an_expiry_that_events_put_off() {
    let story = "append append append append append append append append append append \
                 append append append append append append append append append append expire";
    let simulation = Simulation::new::<PaimonModel>(Scope::Table).telling(story);
    let tally = simulation.run_all(0..60).unwrap();
    assert!(tally.excused.keys().any(|it| it.name == "ExpiryPutOff"));
}

#[test]
fn files_of_one_name_arrive_in_each_partition() {
    tell("hive-names append tag append tag append tag append tag");
}

#[test]
fn a_dropped_branch_leaves_no_file_over() {
    tell("append tag branch append-to-branch append-to-branch drop-branch");
}

#[test]
fn a_snapshot_is_restored_with_its_own_schema_though_a_fast_forward_brought_another() {
    for story in [
        "append tag branch alter alter-branch append append-to-branch fast-forward append",
        "append tag branch alter-branch alter append append-to-branch append-to-branch fast-forward expire expire",
    ] {
        let simulation = Simulation::new::<PaimonModel>(Scope::Table).telling(story);
        simulation
            .stressing(&["retention"])
            .run_all(0..200)
            .unwrap();
    }
}

fn forget_to_keep_data(plan: &mut Plan) {
    let is_kept_data =
        |write: &Write| matches!(write, Write::SetAside(it) if it.key.starts_with("p="));
    let all = plan.stages.clone();
    plan.stages
        .iter_mut()
        .for_each(|stage| stage.writes.retain(|it| !is_kept_data(it)));
    // A plan that only sets aside would be made again for ever.
    if plan.is_empty() {
        plan.stages = all;
    }
}

#[test]
fn a_recursive_delete_destroys_no_data_of_a_branch() {
    tell(WIPED_BRANCH);
    let simulation = Simulation::new::<PaimonModel>(Scope::Table).telling(WIPED_BRANCH);
    let failure = simulation
        .sabotaged(Tampering(forget_to_keep_data))
        .run_all(0..SEEDS)
        .unwrap_err();
    assert!(
        failure.violation.contains("the only copy of data"),
        "{failure:?}"
    );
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
            // They go in one batch, so any kind of file can be the first.
            "lacks",
        ),
    ] {
        let simulation = Simulation::new::<PaimonModel>(Scope::Table).sabotaged(tampering);
        let failure = simulation.run_all(0..SEEDS).unwrap_err();
        assert!(failure.violation.contains(expected), "{failure:?}");
    }
}
