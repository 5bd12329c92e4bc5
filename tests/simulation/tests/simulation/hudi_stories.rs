//! Lives that once exposed a fault, spelled out. Each runs under many timings and faults, so it
//! keeps its meaning when the model or a planner's requests change.

use std::time::Duration;

use lakemirror_engine::Scope;
use lakemirror_simulation::{Faults, HudiModel, Simulation};

const SEEDS: u64 = 150;
/// For a story whose fault needs a narrow timing.
const MANY_SEEDS: u64 = 1000;

/// Every event arrives, and a hurried stretch of the story fits into one batch of them.
fn calm(faults: &mut Faults) {
    faults.batch_window = Duration::from_millis(300);
    (faults.outage, faults.lost_event, faults.late_event) = (None, 0, 0);
    (faults.crash, faults.unanswered, faults.stall) = (0, 0, 0);
    (
        faults.denied,
        faults.state_error,
        faults.failed_after_landing,
    ) = (0, 0, 0);
    (faults.lost_checkpoint, faults.sweeps, faults.storm) = (0, 0, None);
}

/// Many passes break off halfway.
fn crashing(faults: &mut Faults) {
    calm(faults);
    (faults.crash, faults.lost_checkpoint) = (500, 300);
}

/// The writer gets far during one pass.
fn slow(faults: &mut Faults) {
    calm(faults);
    (faults.slow_request, faults.time_limit) = (100, Duration::from_secs(60));
}

/// Each plan ends after one instant.
fn piecemeal(faults: &mut Faults) {
    calm(faults);
    faults.settings.files_per_plan = std::num::NonZeroUsize::MIN;
}

/// Only some of the events of an operation arrive.
fn lossy(faults: &mut Faults) {
    calm(faults);
    faults.lost_event = 400;
}

/// Many writes land long after their sender's lease.
fn stalling(faults: &mut Faults) {
    calm(faults);
    faults.stall = 300;
}

/// Every point is restored at the end.
fn retaining(faults: &mut Faults) {
    calm(faults);
    faults.retention = Some(Duration::from_secs(86_400));
}

fn slow_and_retaining(faults: &mut Faults) {
    slow(faults);
    retaining(faults);
}

fn crashing_and_retaining(faults: &mut Faults) {
    retaining(faults);
    crashing(faults);
}

/// The runner cannot adjust the faults, so a failure brings its trace.
fn assert_holds(simulation: &Simulation, seeds: u64) {
    if let Err(failure) = simulation.run_all(0..seeds) {
        let trace = simulation.run(failure.seed, true).trace.join("\n");
        panic!("{trace}\nseed {}: {}", failure.seed, failure.violation);
    }
}

macro_rules! stories {
    ($seeds:expr; $($name:ident: $scope:ident, $faults:ident, $table:expr, $story:literal;)*) => {$(
        #[test]
        fn $name() {
            let simulation = Simulation::new::<HudiModel>(Scope::$scope);
            let simulation = simulation.stressing(&$table).adjust_faults($faults);
            assert_holds(&simulation.telling($story), $seeds);
        }
    )*};
}

stories! {
    SEEDS;
    an_appended_archive_is_copied_before_its_instants_leave: Timeline, calm,
        ["version 6", "appended archives", "short timeline"],
        "create, commit, archive, commit, wait, archive";
    a_late_archive_after_a_downgrade_starts_no_generation: Timeline, calm,
        ["version 9", "late archives", "short timeline"],
        "create, wait, downgrade, wait, hurry, commit, dawdle, archive";
    merged_archives_that_the_mirror_never_saw_come_before_the_next_commit: Timeline, lossy,
        ["version 6", "short timeline", "plain listing"],
        "create, commit, archive, wait, hurry, fail, roll back failed, archive, merge archives, commit";
    a_late_write_that_is_archived_unseen_follows_all_that_the_replica_showed: Table, retaining,
        ["version 6", "short timeline"],
        "create, begin, begin, begin, finish, finish, wait, hurry, finish, archive";
    a_late_write_keeps_its_place_through_an_unseen_downgrade: Table, retaining,
        ["version 9", "short timeline"],
        "create, begin, begin, finish, wait, hurry, finish, downgrade";
    writes_that_overlap_after_an_unseen_downgrade_keep_their_order: Table, retaining,
        ["version 9", "short timeline"],
        "create, commit, wait, hurry, downgrade, begin, begin, finish, finish";
    a_commit_rolled_back_before_an_upgrade_keeps_its_place: Table, retaining,
        ["version 6", "short timeline"],
        "create, commit, begin, begin, begin, finish, finish, finish, wait, roll back, wait, upgrade";
    a_scan_starts_over_if_its_history_is_newer_than_its_timeline: Table, slow,
        ["version 6", "merge-on-read", "short timeline", "plain listing"],
        "hurry, create, commit, savepoint, commit, pause, plan a compaction, finish, commit, roll back, archive, commit";
    a_scan_notices_a_pending_clean_whose_archive_comes_a_range_later: Table, calm,
        ["version 6", "short timeline", "late archives", "plain listing", "small plans", "races"],
        "hurry, create, commit, commit, commit, archive, plan a clean, begin, pause, pause, pause, pause, pause, clean, dawdle, archive";
    a_scan_notices_an_unseen_clean_whose_archive_comes_a_range_later: Table, calm,
        ["version 6", "short timeline", "late archives", "plain listing", "small plans", "races"],
        "hurry, create, commit, commit, commit, archive, pause, pause, pause, pause, pause, clean, begin, dawdle, archive";
    a_rollback_archived_before_a_restore_is_not_undone: Timeline, calm,
        ["short timeline", "plain listing"],
        "create, savepoint, commit, roll back, commit, wait, hurry, archive, restore";
    a_completed_restore_explains_the_rollbacks_it_erases: Timeline, calm,
        ["plain listing"],
        "create, savepoint, commit, roll back, commit, wait, dawdle, restore";
    a_broken_first_copy_is_not_blended_into_a_new_table: Timeline, crashing,
        ["short timeline"],
        "hurry, create, commit, archive, wait, remove everything, create, commit";
    an_empty_mirror_takes_new_properties_before_new_commits: Timeline, calm,
        ["empty start"],
        "create, wait, hurry, remove everything, create, commit";
    an_empty_mirror_waits_for_a_downgrade: Timeline, slow,
        ["version 9", "empty start"],
        "create, wait, hurry, commit, commit, commit, as usual, downgrade";
    a_lost_checkpoint_does_not_hide_a_broken_switch: Timeline, crashing,
        ["version 6"],
        "create, commit, wait, hurry, upgrade";
    an_empty_replica_takes_new_properties_before_new_commits: Table, calm,
        ["empty start", "plain listing"],
        "create, wait, hurry, remove everything, create, commit";
    an_empty_replica_drops_an_earlier_tables_index_definitions: Table, slow,
        ["empty start", "index"],
        "create, redefine indexes, wait, hurry, remove everything, create, commit";
    files_of_an_earlier_tables_first_write_do_not_come_back: Table, crashing,
        ["empty start", "plain listing"],
        "create, begin, wait, finish, remove everything, create, commit";
    a_rebuild_keeps_rollback_logs_from_the_old_snapshot: Table, calm,
        ["version 6", "merge-on-read", "short timeline", "plain listing"],
        "create, commit, wait, hurry, roll back, commit, commit, archive";
    a_commit_whose_archive_is_late_is_not_skipped: Table, calm,
        ["version 6", "late archives", "short timeline", "plain listing"],
        "create, begin, wait, hurry, finish, commit, commit, dawdle, archive";
    a_withheld_deltacommit_is_no_gap: Table, calm,
        ["version 6", "listing table", "short timeline"],
        "create, commit, archive, fail, wait, commit";
    a_late_switch_leaves_no_old_index_definitions: Table, crashing,
        ["index"],
        "create, index, index, savepoint, commit, wait, restore, wait, commit, index";
    a_scan_ends_though_history_holds_the_newest_instant: Table, calm,
        ["short timeline", "plain listing"],
        "hurry, create, commit, commit, clean, archive";
    a_scan_notices_a_clean_in_an_appended_archive: Table, slow,
        ["version 6", "appended archives", "short timeline", "plain listing"],
        "hurry, create, commit, commit, archive, pause, clean, archive";
    an_index_gets_a_marker_that_was_made_during_a_scan: Table, slow,
        ["index"],
        "hurry, create, index, pause, commit, wait, index";
    a_switch_that_no_checkpoint_recorded_is_not_made_again: Table, crashing,
        ["plain listing"],
        "create, savepoint, commit, wait, restore, wait, commit";
    a_sweep_notices_rewritten_index_definitions: Table, lossy,
        ["index"],
        "create, index, index, wait, redefine indexes";
    a_compaction_that_is_rolled_back_was_not_unscheduled: Table, calm,
        ["version 6", "merge-on-read", "plain listing"],
        "create, commit, compact, wait, roll back";
    a_half_applied_rollback_of_a_compaction_causes_no_rebuild: Table, crashing,
        ["version 6", "merge-on-read", "plain listing"],
        "create, commit, compact, wait, roll back, pause, commit";
    a_compaction_of_the_metadata_table_waits_for_a_half_published_commit: Table, crashing,
        ["index", "version 6"],
        "create, index, index, wait, commit, pause, compact the metadata table, commit, pause, compact the metadata table";
    an_index_that_was_built_again_shows_no_commit_that_it_lacks: Table, piecemeal,
        ["index", "version 9"],
        "create, commit, index, wait, hurry, index, commit, commit, index";
    a_partition_that_begins_with_a_log_gets_its_marker: Table, calm,
        ["log-only groups"],
        "create, wait, commit, wait, commit, compact";
    a_folder_that_went_at_once_brings_no_rows_back: Table, calm,
        ["removed folders", "short timeline", "plain listing"],
        "create, commit, wait, drop a folder, wait, commit, wait, archive";
    logs_of_an_unseen_downgrade_are_not_shown_under_version_9: Table, calm,
        ["version 9", "merge-on-read", "plain listing"],
        "create, commit, wait, hurry, downgrade, commit, commit, upgrade";
    logs_of_an_unseen_upgrade_are_not_shown_under_version_6: Table, calm,
        ["version 6", "merge-on-read", "plain listing"],
        "create, commit, wait, hurry, upgrade, commit, commit, downgrade";
    a_commit_that_is_rolled_back_before_it_is_read_causes_no_rebuild: Table, slow,
        ["plain listing"],
        "create, wait, commit, roll back, commit, roll back, commit, roll back";
    a_rollback_archived_late_after_a_restore_is_no_gap: Table, calm,
        ["version 6", "late archives", "short timeline", "plain listing"],
        "create, savepoint, commit, roll back, commit, wait, restore, wait, dawdle, archive";
    a_sweep_notices_a_late_placeholder: Table, calm,
        ["index"],
        "create, commit, wait, dawdle, index";
    a_downgrade_keeps_the_order_of_restore_points: Table, retaining,
        ["version 9", "short timeline", "plain listing"],
        "create, begin, begin, finish, finish, wait, hurry, downgrade, archive";
    a_late_write_does_not_overtake_a_commit_without_a_time: Table, retaining,
        ["version 6", "short timeline", "plain listing"],
        "create, begin, begin, begin, finish, finish, finish, wait, archive";
    a_removal_after_an_unrecorded_change_of_properties_is_no_re_creation: Timeline, crashing,
        ["plain listing"],
        "create, commit, wait, rewrite properties, pause, remove everything";
    a_table_that_goes_during_its_first_copy_is_held: Timeline, stalling,
        ["empty start"],
        "create, wait, remove everything";
    a_commit_whose_rollback_a_restore_erased_unseen_is_undone: Table, retaining,
        ["plain listing"],
        "create, savepoint, commit, commit, wait, hurry, roll back, restore, commit";
    a_commit_seen_only_after_a_downgrade_follows_those_seen_before: Table, retaining,
        ["version 9", "plain listing"],
        "create, commit, begin, begin, finish, wait, hurry, finish, downgrade";
    an_overwrite_that_was_rolled_back_hides_no_gap: Table, crashing,
        ["version 6", "short timeline", "plain listing"],
        "create, commit, overwrite, wait, hurry, roll back, commit, commit, pause, archive";
    a_metadata_table_with_only_its_first_commit_is_not_taken_for_its_successor: Table, calm,
        ["empty start", "listing table", "short timeline"],
        "create, begin, wait, hurry, finish, drop the metadata table, commit, compact the metadata table, commit, archive the metadata table";
    an_index_never_shows_a_failed_write_whose_instant_a_removal_took_first: Table, calm,
        ["index"],
        "create, commit, index, index, commit, wait, fail, pause, lose a pending write, wait, remove everything";
    a_folder_that_goes_during_a_scan_brings_no_rows_back: Table, piecemeal,
        ["removed folders", "short timeline", "plain listing"],
        "hurry, create, commit, commit, commit, commit, as usual, drop a folder, hurry, commit, archive";
}

stories! {
    MANY_SEEDS;
    a_folder_that_is_dropped_just_after_a_clean_leaves_a_scrub_nothing_to_mend: Table, calm,
        ["removed folders", "plain listing"],
        "create, commit, overwrite, wait, hurry, clean, drop a folder";
    a_first_copy_that_a_downgrade_overtook_keeps_the_order_of_restore_points: Table, crashing_and_retaining,
        ["version 9", "short timeline", "plain listing"],
        "hurry, create, begin, commit, finish, archive, pause, commit, archive, downgrade";
    a_commit_whose_time_a_downgrade_erased_follows_the_history_of_a_broken_first_copy: Table, crashing_and_retaining,
        ["version 9", "short timeline", "plain listing"],
        "hurry, create, begin, begin, finish, begin, finish, finish, archive, pause, downgrade";
    an_archived_rollback_of_a_compaction_causes_no_rebuild: Table, crashing,
        ["version 6", "merge-on-read", "short timeline", "plain listing", "small plans"],
        "create, commit, commit, compact, wait, roll back, roll back, pause, archive, commit";
    an_empty_timeline_is_not_shown_with_a_later_archive: Table, slow_and_retaining,
        ["version 6", "short timeline", "plain listing", "empty start"],
        "create, pause, hurry, commit, commit, clean, archive";
    an_earlier_archive_does_not_pass_for_the_converted_history: Timeline, calm,
        ["version 6", "short timeline"],
        "create, commit, archive, upgrade, commit, commit, archive, wait, hurry, downgrade, dawdle, remove everything";
    an_earlier_manifest_does_not_pass_for_the_converted_history: Timeline, calm,
        ["version 9", "short timeline"],
        "create, commit, archive, downgrade, commit, commit, archive, wait, hurry, upgrade, dawdle, remove everything";
    a_layout_that_changes_back_and_forth_during_a_look_leaves_no_hole: Timeline, slow,
        ["version 9", "short timeline"],
        "create, commit, commit, downgrade, upgrade, downgrade";
    an_upgrade_does_not_show_instants_whose_delete_may_still_land: Timeline, calm,
        ["version 9", "short timeline", "late deletes"],
        "create, commit, commit, wait, downgrade, wait, hurry, upgrade, commit, commit, commit, archive, archive";
    a_history_that_the_mirror_never_saw_is_awaited_in_its_new_layout: Timeline, calm,
        ["version 6", "short timeline"],
        "create, commit, wait, hurry, commit, archive, upgrade, dawdle, remove everything";
}
