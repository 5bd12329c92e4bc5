//! The order of writes to a timeline and its history.

use lakemirror_engine::plan::{Stages, StepKind};
use lakemirror_engine::{Plan, Write};
use lakemirror_simulation::{Replanning, Tampering};

use super::stages::{UNDONE, has, hoist, leave_out, merge, postpone, rearrange};
use super::{assert_caught, timeline};

const ARCHIVED_INSTANTS: (&str, &str) =
    ("remove archived pending files", "remove archived instant");

#[track_caller]
fn assert_edit_caught(stressed: &'static [&str], symptom: &str, edit: fn(&mut Plan)) {
    assert_caught(timeline().stressing(stressed), Tampering(edit), &[symptom]);
}

#[test]
fn nothing_set_aside() {
    assert_edit_caught(&[], "not set aside", |plan| leave_out(plan, StepKind::Keep));
}

#[test]
fn undone_instants_removed_oldest_first() {
    assert_edit_caught(&["restore", "commit"], "undone before the newer", |plan| {
        rearrange(plan, "remove undone instant", |stages| stages.reverse());
    });
}

#[test]
fn undone_instants_removed_after_new_ones_show() {
    assert_edit_caught(&["rollback"], "shows beside", |plan| postpone(plan, UNDONE));
}

#[test]
fn layout_switched_before_its_files_are_there() {
    assert_edit_caught(&["upgrade"], "is lost without a cause", |plan| {
        hoist(plan, "properties", "pending files");
    });
}

#[test]
fn former_layout_removed_before_the_switch() {
    assert_edit_caught(&["upgrade"], "is lost without a cause", |plan| {
        hoist(plan, "remove the former layout", "properties");
    });
}

#[test]
fn completions_in_requested_order() {
    assert_edit_caught(&["concurrency"], "shows without", |plan| {
        rearrange(plan, "completed instant", |stages| {
            stages.sort_by_key(|stage| stage.writes[0].key().to_owned());
        });
    });
}

#[test]
fn completions_all_at_once() {
    assert_edit_caught(&[], "shows without", |plan| {
        merge(plan, "completed instant")
    });
}

#[test]
fn completions_before_the_history_between() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "shows without",
        |plan| {
            hoist(plan, "completed instant", "history files");
        },
    );
}

#[test]
fn only_the_newest_history_file_copied() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "which is not there",
        |plan| {
            rearrange(plan, "history files", |stages| {
                for stage in stages {
                    stage.writes = stage.writes.pop().into_iter().collect();
                }
            });
        },
    );
}

#[test]
fn manifest_before_its_parquets() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "parquet, which is not there",
        |plan| {
            hoist(plan, "history manifest", "history files");
        },
    );
}

#[test]
fn version_before_its_manifest() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "_version_ names",
        |plan| {
            hoist(plan, "history version", "history manifest");
        },
    );
}

#[test]
fn archived_instants_removed_before_history_is_live() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "is lost without a cause",
        |plan| {
            hoist(plan, ARCHIVED_INSTANTS, "history manifest");
        },
    );
}

#[test]
fn archived_completions_removed_before_their_pending_files() {
    assert_edit_caught(&[], "looks pending again", |plan| {
        postpone(plan, "remove archived pending files");
    });
}

#[test]
fn archived_instants_removed_in_one_batch() {
    assert_edit_caught(&[], "leaves a hole", |plan| {
        merge(plan, "remove archived instant")
    });
}

#[test]
fn history_pruned_before_the_new_one_is_live() {
    let saboteur = Tampering(|plan| {
        hoist(
            plan,
            ("prune manifests", "prune history files"),
            "history files",
        )
    });
    assert_caught(
        timeline().stressing(&["version 9", "archival", "commit"]),
        saboteur,
        &["previous manifest is gone"],
    );
}

#[test]
fn parquets_pruned_before_their_manifests() {
    assert_edit_caught(
        &["version 9", "archival", "commit"],
        "which is not there",
        |plan| {
            hoist(plan, "prune history files", "prune manifests");
        },
    );
}

#[test]
fn previous_manifest_pruned_at_once() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let mut plan = honest.plan(context).await?;
            if has(&plan, "history manifest") {
                let older = context.mirror.objects(".hoodie/timeline/history/manifest_");
                let deletes = older.await?.into_iter().map(|it| Write::delete(it.key));
                plan.stages.together("prune manifests", deletes);
            }
            Ok(plan)
        })
    });
    assert_caught(
        timeline().stressing(&["version 9", "archival", "commit"]),
        saboteur,
        &["previous manifest is gone"],
    );
}
