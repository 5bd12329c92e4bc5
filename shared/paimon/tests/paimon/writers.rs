//! Tables whose writer or options are off the default path.

use lakemirror_engine::verification::{Check, Verdict};
use lakemirror_engine::{Depth, Format, ProblemKind, Scope, TableState};
use lakemirror_paimon::Paimon;

use crate::failover::promotion;
use crate::lake::{Lake, SCOPES, assert_problem, life, recording};
use crate::oracle::Files;
use crate::verify::{Mode, assert_blames, verdicts, verify};

const ROME: &str = "city=rome/bucket-0/part-00000-job.c000.parquet";

#[tokio::test]
async fn each_step_leaves_a_whole_copy_that_verifies() {
    for name in [
        "equal_file_names",
        "branch_without_first_schema",
        "index_beside_data",
        "bzip2_and_data_folder",
        "chain",
    ] {
        for depth in [Depth::Event, Depth::Full] {
            let (recording, lake) = (life(name), Lake::unjudged(Scope::Table));
            for step in &recording.steps {
                step.apply(&lake.storage, &lake.subscription.source);
                lake.assert_in_sync(lake.pass(depth).await);
                lake.assert_whole_copy();
            }
            assert_eq!(verify(&lake, Mode::Deep).await, [], "{name}");
            assert_eq!(promotion(&lake).await.unwrap().warnings, [], "{name}");
        }
    }
}

#[tokio::test]
async fn one_partitions_file_never_stands_in_for_anothers() {
    let lake = Lake::unjudged(Scope::Table);
    lake.set_source(life("equal_file_names").files_after(3));
    lake.pass(Depth::Full).await;
    lake.storage.remove(&lake.subscription.mirror, ROME);
    for mode in [Mode::Alone, Mode::Sizes] {
        assert_blames(&verify(&lake, mode).await, ROME, Verdict::MirrorDamage);
    }
    assert!(promotion(&lake).await.unwrap_err().object.ends_with(ROME));

    let lake = Lake::unjudged(Scope::Table);
    lake.set_source(life("equal_file_names").files_after(3));
    let bytes = lake.source()[ROME].clone();
    lake.remove(ROME);
    lake.put(&ROME.replace("rome", "kyiv"), bytes);
    assert_problem(lake.pass(Depth::Full).await, ProblemKind::Invalid, ROME);
}

#[tokio::test]
async fn a_table_migrated_again_gets_its_new_bytes_under_the_old_names() {
    let mut lake = Lake::unjudged(Scope::Table);
    lake.subscription.follow_recreated = true;
    lake.set_source(life("equal_file_names").files_after(usize::MAX));
    lake.pass(Depth::Full).await;
    let old = lake.source()[ROME].clone();
    lake.clock.skip_a_minute();
    lake.edit("schema/schema-0", |schema| schema["timeMillis"] = 1.into());
    lake.put(ROME, vec![b'x'; old.len()]);
    lake.assert_in_sync(lake.pass(Depth::Event).await);
    lake.assert_whole_copy();
    assert!(lake.kept().contains(&(ROME.to_owned(), old)));
}

fn with_option(scope: Scope, option: &str, value: &str) -> Lake {
    let lake = Lake::unjudged(scope);
    lake.set_source(recording("evolution").files_after(2));
    lake.edit("schema/schema-0", |it| it["options"][option] = value.into());
    lake
}

#[tokio::test]
async fn a_table_that_cannot_be_replicated_is_refused_by_a_pass_and_by_verify_alike() {
    for (scope, option, value) in [
        (Scope::Table, "type", "object-table"),
        (Scope::Timeline, "type", "format-table"),
        (Scope::Table, "type", "a-future-table"),
        (Scope::Table, "blob-external-storage-path", "s3://blobs/t"),
    ] {
        let lake = with_option(scope, option, value);
        let checkpoint = lake.pass(Depth::Full).await;
        let check = Check {
            source: Some(&lake.source_reader()),
            mirror: &lake.mirror_reader(),
            scope,
            deep: false,
            findings: &|finding| panic!("{finding:?}"),
        };
        assert_eq!(Paimon.verify(check).await.err(), checkpoint.problem);
        assert_problem(
            checkpoint,
            ProblemKind::Invalid,
            &format!("'{option}' is '{value}'"),
        );
        assert_eq!(lake.take_writes(), []);
    }
    let lake = with_option(Scope::Table, "type", "MATERIALIZED-TABLE");
    lake.assert_in_sync(lake.pass(Depth::Full).await);
}

#[tokio::test]
async fn blobs_that_rows_refer_to_are_a_warning() {
    for option in ["blob-descriptor-field", "blob-view-field"] {
        let lake = with_option(Scope::Table, option, "picture");
        let checkpoint = lake.pass(Depth::Full).await;
        assert_eq!(checkpoint.state, TableState::InSync);
        assert!(checkpoint.warnings[0].cause.contains(option));
    }
}

#[tokio::test]
async fn manifests_without_a_snapshot_file_are_never_an_empty_table_in_silence() {
    for scope in SCOPES {
        let lake = Lake::unjudged(scope);
        lake.set_source(recording("append").files_after(3));
        lake.remove_under("snapshot/");
        assert_eq!(lake.pass(Depth::Full).await.state, TableState::Behind);
        for depth in [Depth::Full, Depth::Event] {
            let warnings = lake.patient_pass(depth).await.warnings;
            assert!(warnings[0].cause.contains("manifests and no snapshot"));
        }
        assert_eq!(
            verdicts(&verify(&lake, Mode::Sizes).await),
            [Verdict::SourceDamage]
        );
    }
}

#[tokio::test]
async fn a_commit_identifier_may_be_text() {
    for (text, checkpoint) in [("7", true), ("a-uuid", false)] {
        let lake = Lake::unjudged(Scope::Table);
        lake.set_source(recording("evolution").files_after(2));
        lake.edit("snapshot/snapshot-1", |it| {
            it["commitIdentifier"] = text.into()
        });
        lake.assert_in_sync(lake.pass(Depth::Full).await);
        lake.assert_whole_copy();
        let promotion = promotion(&lake).await.unwrap();
        assert_eq!(promotion.stream_checkpoint.is_some(), checkpoint);
    }
}

#[tokio::test]
async fn a_branch_may_have_a_slash_in_its_name_and_its_own_data_folder() {
    let moved = |(key, bytes): (String, _)| {
        let key = key.replace("branch-delta", "branch-feature/x");
        (key.replace("city=", "own/city="), bytes)
    };
    let (recording, lake) = (life("only_a_branch"), Lake::unjudged(Scope::Table));
    for steps in 2..=4 {
        lake.set_source(Files::from_iter(
            recording.files_after(steps).into_iter().map(moved),
        ));
        lake.assert_in_sync(lake.pass(Depth::Event).await);
        lake.assert_whole_copy();
    }
    let event = "wh/t/branch/branch-feature/x/snapshot/snapshot-1";
    assert_eq!(Paimon.table_of(event), Some("wh/t"));
}
