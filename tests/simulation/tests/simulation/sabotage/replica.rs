//! The order of writes in scope `table`: commits, the metadata table, cleans and rebuilds.

use std::num::NonZeroUsize;
use std::time::Duration;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Next, Plan, Stage, Write};
use lakemirror_simulation::{Replanning, Tampering};

use super::lies::Careless;
use super::stages::{ARCHIVED, Any, CLEANED, Pick, Under, has, hoist, hurry, leave_out, postpone};
use super::{assert_caught, table};

const METADATA_TABLE: Under = Under(".hoodie/metadata/");
const WRONG_SNAPSHOT: &[&str] = &["which the source never did", "moved backwards"];
const WRONG_METADATA: &[&str] = &["through the metadata table", "index record_index"];

#[track_caller]
fn assert_edit_caught(stressed: &'static [&str], symptoms: &[&str], edit: fn(&mut Plan)) {
    assert_caught(table().stressing(stressed), Tampering(edit), symptoms);
}

/// Applies `edit` only to plans that go instant by instant.
fn advancing(plan: &mut Plan, edit: fn(&mut Plan)) {
    if !plan.backfill {
        edit(plan);
    }
}

#[test]
fn commit_before_its_files() {
    assert_edit_caught(&[], WRONG_SNAPSHOT, |plan| {
        advancing(plan, |plan| postpone(plan, "data files"));
    });
}

#[test]
fn commit_before_its_partition_marker() {
    assert_edit_caught(&[], WRONG_SNAPSHOT, |plan| {
        advancing(plan, |plan| postpone(plan, "partition markers"));
    });
}

#[test]
fn commit_before_its_deltacommit() {
    assert_edit_caught(&[], WRONG_METADATA, |plan| {
        advancing(plan, |plan| postpone(plan, METADATA_TABLE));
    });
}

#[test]
fn metadata_table_ahead_of_the_commits() {
    assert_edit_caught(&["index"], WRONG_METADATA, |plan| {
        advancing(plan, |plan| hoist(plan, METADATA_TABLE, Any));
    });
}

#[test]
fn commit_beside_what_it_waits_for() {
    let symptoms = [WRONG_SNAPSHOT, WRONG_METADATA].concat();
    assert_edit_caught(&["commit"], &symptoms, |plan| {
        advancing(plan, |plan| hurry(plan, "completed instant"));
    });
}

#[test]
fn deltacommit_beside_its_logs() {
    assert_edit_caught(&["commit", "index"], WRONG_METADATA, |plan| {
        advancing(plan, |plan| {
            hoist(
                plan,
                "metadata table: completed instant",
                "metadata table: data files",
            );
            postpone(plan, "metadata table: data files");
        });
    });
}

#[test]
fn clean_beside_the_last_commit() {
    assert_edit_caught(&["clean", "commit"], WRONG_SNAPSHOT, |plan| {
        advancing(plan, |plan| {
            hoist(plan, CLEANED, "completed instant");
            hurry(plan, CLEANED);
        });
    });
}

#[test]
fn plan_of_a_clean_beside_its_completion() {
    assert_edit_caught(&["clean"], &["holds the plan"], |plan| {
        advancing(plan, |plan| hurry(plan, (CLEANED, "requested files")));
    });
}

#[test]
fn undone_rollback_leaving_before_its_plan() {
    assert_edit_caught(&["restore", "rollback"], &["holds the plan"], |plan| {
        postpone(plan, "remove the plans of undone instants");
    });
}

#[test]
fn files_leaving_a_replica_unkept() {
    let keeping = table().adjust_faults(|it| it.retention = Some(Duration::from_secs(86_400)));
    assert_caught(keeping, Careless::SkipsKeeping, &["was not kept"]);
}

#[test]
fn scan_not_keeping_pace() {
    let small_plans = table().adjust_faults(|it| it.settings.files_per_plan = NonZeroUsize::MIN);
    let saboteur = Tampering(|plan| {
        let is_of_a_commit = |it: &Write| matches!(it, Write::Copy(from) if from.etag.is_none());
        for stage in plan
            .stages
            .iter_mut()
            .filter(|_| plan.next == Next::More && plan.backfill)
        {
            stage.writes.retain(|it| !is_of_a_commit(it));
        }
    });
    assert_caught(small_plans.stressing(&["commit"]), saboteur, WRONG_SNAPSHOT);
}

#[test]
fn commit_published_despite_a_missing_file() {
    assert_caught(
        table()
            .stressing(&["clean", "commit", "version 9"])
            .adjust_faults(|it| (it.streams_copies, it.outage) = (false, Some((40, 80)))),
        Careless::SkipsMissingFiles,
        &[WRONG_SNAPSHOT, WRONG_METADATA].concat(),
    );
}

#[test]
fn failed_log_without_its_rollback_log() {
    assert_edit_caught(
        &["version 6", "merge-on-read", "failure", "archival"],
        WRONG_SNAPSHOT,
        |plan| leave_out(plan, "rollback logs"),
    );
}

#[test]
fn plan_of_a_clean_or_rollback_before_its_completion() {
    assert_edit_caught(&[], &["holds the plan"], |plan| {
        hoist(plan, "requested files", "completed instant");
    });
}

#[test]
fn clean_before_the_commits_that_allow_it() {
    assert_edit_caught(&["clean"], WRONG_SNAPSHOT, |plan| hoist(plan, CLEANED, Any));
}

#[test]
fn rolled_back_files_removed_before_their_commit() {
    assert_edit_caught(&["rollback"], WRONG_SNAPSHOT, |plan| {
        hoist(plan, "remove rolled-back files", "remove undone instant");
    });
}

#[test]
fn archival_before_the_commits_and_cleans_that_it_passes() {
    assert_edit_caught(
        &["version 6", "archival", "commit"],
        &[WRONG_SNAPSHOT, WRONG_METADATA].concat(),
        |plan| {
            advancing(plan, |plan| {
                hoist(plan, ARCHIVED, Any);
                hoist(plan, "history files", Any);
            });
        },
    );
}

#[test]
fn index_offered_before_its_files() {
    assert_edit_caught(&["index"], &["index record_index"], |plan| {
        advancing(plan, |plan| {
            postpone(plan, Under(".hoodie/metadata/record_index/"))
        });
    });
}

#[test]
fn index_files_removed_while_it_is_offered() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            const INDEX: &str = ".hoodie/metadata/record_index/";
            let mut plan = honest.plan(context).await?;
            if has(&plan, "properties") && context.source.objects(INDEX).await?.is_empty() {
                let files = context.mirror.objects(INDEX).await?.into_iter();
                let deletes = files.map(|file| Write::delete(file.key));
                let mut stages = Vec::new();
                stages.together("remove a dropped index", deletes);
                plan.stages.splice(..0, stages);
            }
            Ok(plan)
        })
    });
    assert_caught(
        table().stressing(&["index"]),
        saboteur,
        &["index record_index"],
    );
}

#[test]
fn rebuild_copying_uncommitted_files() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let mut plan = honest.plan(context).await?;
            if plan.backfill && plan.next == Next::More {
                let files = context.source.objects("p=").await?;
                plan.stages.together("all", files.iter().map(Write::copy));
            }
            Ok(plan)
        })
    });
    assert_caught(
        table().stressing(&["concurrency", "task retries"]),
        saboteur,
        &[WRONG_SNAPSHOT, &["left over"]].concat(),
    );
}

#[test]
fn rebuild_ignoring_commits_during_its_scan() {
    assert_edit_caught(&["commit"], WRONG_SNAPSHOT, |plan| {
        if plan.backfill && has(plan, "properties") {
            leave_out(plan, "data files");
        }
    });
}

#[test]
fn switch_without_a_redo_plan() {
    assert_edit_caught(&["restore"], &["no longer a table"], |plan| {
        plan.stages.append(&mut plan.redo)
    });
}

#[test]
fn switch_under_the_readers_eyes() {
    assert_edit_caught(&["restore"], WRONG_SNAPSHOT, |plan| {
        leave_out(plan, "withdraw the properties")
    });
}

#[test]
fn switch_keeping_the_files_of_undone_commits() {
    assert_edit_caught(&["restore", "archival"], WRONG_SNAPSHOT, |plan| {
        leave_out(plan, "remove files that the source dropped");
    });
}

#[test]
fn switch_putting_the_properties_early() {
    assert_edit_caught(&["restore"], WRONG_SNAPSHOT, |plan| {
        if plan.redo.iter().any(|it| "completed instant".picks(it)) {
            hoist(plan, "properties", "completed instant");
        }
    });
}

#[test]
fn withdrawal_without_a_reason() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            const PROPERTIES: &str = ".hoodie/hoodie.properties";
            let mut plan = honest.plan(context).await?;
            if let Some(own) = context.mirror.read(PROPERTIES, u64::MAX).await?
                && has(&plan, "completed instant")
                && !has(&plan, "properties")
            {
                let put = Write::replace(PROPERTIES, own.bytes, None);
                (plan.redo).together("withdraw the properties", [Write::delete(PROPERTIES)]);
                plan.redo.together("properties", [put]);
            }
            Ok(plan)
        })
    });
    assert_caught(table(), saboteur, &["could have advanced"]);
}

#[test]
fn data_copied_while_the_replica_is_no_table() {
    assert_edit_caught(&["restore"], &["while the replica is no table"], |plan| {
        if has(plan, "withdraw the properties") {
            let is_data = |stage: &mut Stage| "data files".picks(stage);
            let late: Vec<Stage> = plan.stages.extract_if(.., is_data).collect();
            plan.redo.splice(1..1, late);
        }
    });
}

#[test]
fn a_loss_in_the_source_excusing_a_missing_file_elsewhere() {
    let story = "create, wait, hurry, commit, commit, commit, lose a commit";
    let saboteur = Tampering(|plan| advancing(plan, |plan| leave_out(plan, "data files")));
    let calm = table().adjust_faults(|it| it.batch_window = Duration::from_secs(1));
    assert_caught(calm.telling(story), saboteur, WRONG_SNAPSHOT);
}

#[test]
fn scan_trusted_after_its_switch() {
    let saboteur = Tampering(|plan| {
        let mut scan: Option<serde_json::Value> = plan.cursor.get("scan");
        scan.iter_mut().for_each(|it| drop(it["mirror"].take()));
        plan.cursor.set("scan", scan);
    });
    let crashing = table().adjust_faults(|it| it.crash = 300);
    assert_caught(crashing, saboteur, &["could have advanced"]);
}

#[test]
fn sweep_blind_to_index_definitions() {
    let saboteur = Tampering(|plan| plan.cursor.remove("indexDefinitions"));
    let story = table()
        .stressing(&["index"])
        .telling("create, index, index, wait, redefine indexes");
    assert_caught(story, saboteur, &["index.json is missing or differs"]);
}
