//! Changes that no instant records, and tables that a replica cannot hold.

use lakemirror_engine::{Depth, Scope, TableState, reserved};
use serde_json::json;

use crate::reading::PROPERTIES;
use crate::rig::{Rig, assert_order};
use crate::writing::{P6, Writer, avro, commit_json, f, p8, rollback_metadata, t};

const BACK_TO_THE_INSTANTS_TIMES: i64 = -27_640_800;

pub fn base(partition: &str, group: &str, n: u32) -> String {
    format!("{partition}/{group}-0_0-1-1_{}.parquet", t(n))
}

/// Replaces the groups of partition `a` at instant `n`.
pub fn drop_partition(table: &Writer, n: u32, groups: &[&str]) {
    table.begin(n, "replacecommit");
    let ids: Vec<String> = groups.iter().map(|group| format!("{group}-0")).collect();
    let commit = json!({"partitionToWriteStats": {}, "partitionToReplaceFileIds": {"a": ids}});
    table
        .rig
        .put(&table.key(n, "replacecommit"), commit.to_string());
}

#[tokio::test]
async fn a_folder_that_goes_with_no_clean_leaves_the_replica_before_its_commit_is_archived() {
    for is_seen_first in [false, true] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8());
        table.write(1, "commit", &[base("a", "f1", 1)]);
        table.write(2, "commit", &[base("b", "f2", 2)]);
        rig.sync().await;
        drop_partition(&table, 3, &["f1"]);
        if is_seen_first {
            rig.event().await;
        }
        rig.remove("a/");
        rig.event().await;
        assert_eq!(
            rig.mirror().contains_key(&base("a", "f1", 1)),
            is_seen_first
        );
        assert_eq!(rig.scrub().await, 0);
        table.write(4, "commit", &[base("a", "f4", 4)]);
        rig.event().await;

        table.archive(1..=3);
        let (dropped, commit) = (base("a", "f1", 1), table.key(3, "replacecommit"));
        rig.faults().check = Some(Box::new(move |files| {
            assert!(files.contains_key(&commit) || !files.contains_key(&dropped));
        }));
        rig.event().await;
        assert_eq!(rig.mirror(), rig.source());
    }
}

#[tokio::test]
async fn a_marker_that_outlasts_its_dropped_folder_goes_with_the_archival_and_is_no_damage() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.write(1, "commit", &[base("a", "f1", 1)]);
    rig.sync().await;
    drop_partition(&table, 2, &["f1"]);
    rig.remove(&base("a", "f1", 1));
    rig.event().await;
    rig.remove("a/");
    assert_eq!(rig.scrub().await, 0);
    table.write(3, "commit", &[base("b", "f3", 3)]);
    rig.event().await;
    table.archive(1..=2);
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_commit_is_not_shown_without_the_marker_that_a_later_drop_has_taken() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.write(1, "commit", &[base("b", "f1", 1)]);
    rig.sync().await;
    table.write(2, "commit", &[base("a", "f2", 2)]);
    drop_partition(&table, 3, &["f2"]);
    rig.remove("a/.hoodie_partition_metadata");
    let (commit, drop) = (table.key(2, "commit"), table.key(3, "replacecommit"));
    rig.faults().check = Some(Box::new(move |files| {
        let is_read = files.contains_key(PROPERTIES);
        assert!(!is_read || files.contains_key(&commit) == files.contains_key(&drop));
    }));
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn replaced_files_that_outlast_their_marker_need_none() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.write(1, "commit", &[base("a", "f1", 1)]);
    drop_partition(&table, 2, &["f1"]);
    rig.remove("a/.hoodie_partition_metadata");
    rig.sync().await;
    rig.remove("a/");
    assert_eq!(rig.try_scrub().await.warnings, []);
    table.begin(3, "commit");
    table.put_files(&[base("a", "f3", 3)]);
    rig.event().await;
    assert_eq!(rig.scrub().await, 0);
}

#[tokio::test]
async fn a_table_over_another_formats_files_is_refused_whether_or_not_its_commit_is_archived() {
    for is_archived in [false, true] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8());
        rig.put("p/part-0.parquet", "PAR1");
        let named = [format!("p/part-0.parquet_{}_hudiext", t(1))];
        rig.put(&table.key(1, "replacecommit"), commit_json(&named));
        if is_archived {
            rig.put(&table.key(2, "replacecommit"), commit_json(&[]));
            table.archive(1..=1);
        }
        let problem = rig.stops(TableState::Failed).await;
        assert!(problem.cause.contains("XTable"), "{problem}");
    }
}

#[tokio::test]
async fn a_table_format_plug_in_is_refused_in_scope_table_only() {
    let properties = p8() + "hoodie.table.format=ICEBERG\n";
    let (replica, timeline) = (Rig::new(Scope::Table), Rig::new(Scope::Timeline));
    Writer::create(&replica, "", &properties).commits([1]);
    Writer::create(&timeline, "", &properties).commits([1]);
    assert!(
        replica
            .stops(TableState::Failed)
            .await
            .cause
            .contains("ICEBERG")
    );
    timeline.sync().await;
}

#[tokio::test]
async fn a_blob_column_is_warned_of_in_every_pass() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    assert_eq!(rig.sync().await.warnings, []);
    let schema = json!({"type": "record", "logicalType": "blob"}).to_string();
    rig.put(
        &table.key(2, "commit"),
        json!({"extraMetadata": {"schema": schema}}).to_string(),
    );
    for _ in 0..2 {
        assert!(rig.event().await.warnings[0].cause.contains("BLOB"));
    }
}

#[tokio::test]
async fn flinks_options_are_copied_and_followed_and_its_other_files_are_not() {
    let rig = Rig::new(Scope::Table);
    Writer::create(&rig, "", P6).commits([1]);
    for options in ["a=1", "a=2"] {
        rig.put(".hoodie/.aux/table_option.properties", options);
        let wanted = rig.source();
        rig.put(".hoodie/.aux/ckp_meta/1.INFLIGHT", "");
        rig.sync().await;
        assert_eq!(rig.mirror(), wanted);
        rig.remove(".hoodie/.aux/ckp_meta");
    }
}

#[tokio::test]
async fn a_bucket_configuration_comes_and_goes_with_its_instant() {
    let config = |time: &str| {
        format!(".hoodie/.bucket_index/partition_bucket_index_meta/configs/{time}.hashing_config")
    };
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    rig.put(&config("00000000000000000"), "4");
    table.commits([1]);
    rig.sync().await;
    // Hudi trusts it unless its instant is pending.
    let (rescale, pending) = (config(&t(2)), table.key(2, "replacecommit.requested"));
    rig.faults().check = Some(Box::new(move |files| {
        assert!(!files.contains_key(&rescale) || files.contains_key(&pending));
    }));
    rig.put(&config(&t(2)), "16");
    table.write(2, "replacecommit", &[]);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());

    table.forget(2);
    rig.remove(&config(&t(2)));
    rig.put(
        &table.key(3, "rollback"),
        rollback_metadata(2, "p", &[], &[], &[]),
    );
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_schema_that_the_source_lost_stays_until_a_newer_one_comes() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    let schema = format!(".hoodie/.schema/{}_{}.schemacommit", t(1), t(1));
    rig.put(&schema, "{}");
    rig.put(".hoodie/.aux/table_option.properties", "a=1");
    rig.sync().await;
    rig.remove(&schema);
    rig.sync().await;
    assert!(rig.scrub_holds().await.object.ends_with(&schema));
    assert!(rig.mirror().contains_key(&schema));

    // Hudi removes old schemas once there are newer ones.
    rig.put(
        &format!(".hoodie/.schema/{}_{}.schemacommit", t(2), t(2)),
        "{}",
    );
    table.commits([2]);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_marker_in_the_base_format_is_copied_once() {
    let rig = Rig::new(Scope::Table);
    let properties = p8() + "hoodie.partition.metafile.use.base.format=true\n";
    let table = Writer::create(&rig, "", &properties);
    rig.put("p/.hoodie_partition_metadata.parquet", "PAR1");
    for n in [1, 2] {
        rig.put(&f(n), "PAR1");
        rig.put(&table.key(n, "commit"), commit_json(&[f(n)]));
        rig.requests();
        rig.event().await;
    }
    assert!(
        !rig.writes()
            .iter()
            .any(|it| it.contains("partition_metadata"))
    );
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_truncated_table_is_followed_and_its_data_set_aside() {
    for follows in [false, true] {
        let mut rig = Rig::new(Scope::Table);
        rig.subscription.follow_recreated = follows;
        Writer::create(&rig, "", &p8()).commits([1]);
        rig.sync().await;
        rig.remove("");
        Writer::create(&rig, "", &format!("#later\n{}", p8()));
        rig.stops_for_the_grace().await;
        if !follows {
            assert!(
                rig.stops(TableState::Held)
                    .await
                    .cause
                    .contains("re-created")
            );
            rig.resync().await;
        }
        assert_eq!(rig.event().await.generation, 2);
        assert_eq!(rig.mirror(), rig.source());
        assert!(rig.kept(reserved::ASIDE).contains(&(f(1), "PAR1".into())));
    }
}

#[tokio::test]
async fn a_removal_that_passes_for_a_re_creation_costs_the_mirror_nothing() {
    for has_a_newer_commit in [false, true] {
        let rig = Rig::new(Scope::Timeline);
        Writer::create(&rig, "", &p8()).commits([1]);
        rig.sync().await;
        let before = rig.mirror();
        rig.remove("");
        let writer = Writer::create(&rig, "", &(p8() + "a=b\n"));
        if has_a_newer_commit {
            writer.commits([2]);
            rig.put(&f(1), "PAR1");
        }
        rig.stops_for_the_grace().await;
        rig.remove("");
        rig.stops(TableState::Held).await;
        assert_eq!(rig.mirror(), before);
    }
}

#[tokio::test]
async fn an_overtaken_write_is_noted_though_the_files_times_say_nothing() {
    for clock in [0, BACK_TO_THE_INSTANTS_TIMES] {
        let rig = Rig::new(Scope::Table);
        rig.wait(clock);
        let table = Writer::create(&rig, "", P6);
        table.commits([1]);
        table.begin(2, "commit");
        // So 3 does not look older than 2, as within one of S3's whole seconds.
        rig.wait(1);
        table.commits([3]);
        rig.sync().await;
        rig.wait(-2);
        rig.put(&table.key(2, "commit"), commit_json(&[]));
        rig.wait(3);
        rig.sync().await;
        let note = format!(".lakemirror/order/{}-after-{}", t(2), t(3));
        let noted = rig.memory().bytes(&rig.subscription.mirror, &note);
        assert!(noted.is_some(), "{clock}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_write_that_an_archival_has_begun_on_is_noted_unless_a_downgrade_may_have_made_it() {
    let [late, next] = [1000, 2000];
    for are_properties_newer in [false, true] {
        let rig = Rig::new(Scope::Table);
        rig.wait(BACK_TO_THE_INSTANTS_TIMES);
        let table = Writer::create(&rig, "", P6);
        rig.wait(2);
        table.commits([next]);
        rig.wait(1);
        rig.put(&table.key(late, "commit"), commit_json(&[]));
        if are_properties_newer {
            rig.put(PROPERTIES, P6);
        }
        rig.sync().await;
        let note = format!(".lakemirror/order/{}-after-{}", t(late), t(next));
        let noted = rig.memory().bytes(&rig.subscription.mirror, &note);
        assert_eq!(noted.is_none(), are_properties_newer);
    }
}

#[tokio::test]
async fn a_write_that_the_first_commit_overtook_is_never_shown_in_part() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    rig.sync().await;
    let overtaken = [base("a", "f1", 1), base("b", "f2", 1)];
    table.begin(1, "commit");
    table.put_files(&overtaken);
    table.commits([2]);
    let completed = format!(".hoodie/timeline/{}_{}.commit", t(1), t(3));
    rig.put(&completed, commit_json(&overtaken));
    let first = table.key(2, "commit");
    rig.faults().check = Some(Box::new(move |files| {
        let is_read = files.contains_key(PROPERTIES) && files.contains_key(&first);
        assert!(!is_read || overtaken.iter().all(|it| files.contains_key(it)));
    }));
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_plan_that_archival_took_from_a_completed_compaction_was_not_unscheduled() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"));
    table.write(1, "deltacommit", &[f(1)]);
    let plan = table.key(2, "compaction.requested");
    rig.put(&plan, avro(&json!({"version": 2}), &[]));
    table.write(3, "deltacommit", &[f(3)]);
    rig.sync().await;
    table.put_files(&[f(2)]);
    rig.put(&table.key(2, "commit"), commit_json(&[f(2)]));
    rig.remove(&plan);
    rig.requests();
    rig.event().await;
    assert!(!rig.writes().contains(&format!("DELETE {PROPERTIES}")));
    assert!(rig.mirror().contains_key(&table.key(2, "commit")));
}

#[tokio::test]
async fn new_properties_beside_old_data_are_no_truncation() {
    let mut rig = Rig::new(Scope::Table);
    rig.subscription.follow_recreated = true;
    Writer::create(&rig, "", &p8()).commits([1]);
    rig.sync().await;
    rig.put(PROPERTIES, p8() + "a=b\n");
    rig.remove(".hoodie/timeline/");
    assert!(rig.stops(TableState::Held).await.cause.contains("vanished"));
}

#[tokio::test]
async fn a_folder_without_properties_or_instants_is_no_table_yet() {
    let rig = Rig::new(Scope::Table);
    rig.put(".hoodie/.aux/", "");
    assert_eq!(rig.pass(Depth::Full).await.problem, None);
    assert!(rig.memory().contents(&rig.subscription.mirror).is_empty());
    rig.remove("");
    rig.put(&f(1), "PAR1");
    assert!(
        rig.stops(TableState::Failed)
            .await
            .object
            .ends_with(PROPERTIES)
    );
    Writer::create(&rig, "", P6).commits([1]);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_partition_is_normalised_in_paths_cleans_and_rollbacks() {
    for recorded in ["a/", "a//", "/a", "./a"] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8());
        table.write(1, "commit", &[base("a", "f1", 1)]);
        rig.sync().await;
        let log = format!(".f1-0_{}.log.1_0-1-1", t(2));
        rig.put(&format!("a/{log}"), "PAR1");
        rig.put(
            &table.key(2, "deltacommit"),
            commit_json(&[format!("{recorded}/{log}")]),
        );
        table.write(3, "compaction", &[base("a", "f1", 3)]);
        rig.event().await;
        assert_eq!(rig.mirror(), rig.source(), "{recorded}");

        let undone = [base("a", "f1", 3)];
        table.forget(3);
        rig.remove(&undone[0]);
        rig.put(
            &table.key(4, "rollback"),
            rollback_metadata(3, recorded, &undone, &[], &[]),
        );
        table.write(5, "compaction", &[base("a", "f1", 5)]);
        rig.remove(&format!("a/{log}"));
        table.clean(6, &[format!("{recorded}/{log}")], &json!({}));
        rig.event().await;
        assert_eq!(rig.mirror(), rig.source(), "{recorded}");
    }
}

#[tokio::test]
async fn an_abandoned_restore_is_waited_for_only_until_commits_go_on() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1, 2]);
    rig.sync().await;
    let plan =
        json!({"savepointToRestoreTimestamp": t(1), "instantsToRollback": [{"commitTime": t(2)}]});
    let plan_key = table.key(3, "restore.requested");
    rig.put(&plan_key, avro(&plan, &[]));
    table.forget(2);
    rig.remove(&f(2));
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Behind);

    table.commits([4]);
    assert!(
        rig.event().await.warnings[0]
            .cause
            .contains("never finished")
    );
    let mut wanted = rig.source();
    wanted.remove(&plan_key);
    assert_eq!(rig.mirror(), wanted);
}

#[tokio::test]
async fn a_version_6_rollback_that_an_earlier_restore_may_have_erased_gets_the_grace_too() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    let rollback = table.key(3, "rollback");
    rig.put(&rollback, rollback_metadata(2, "p", &[], &[], &[]));
    let plan = avro(&json!({"savepointToRestoreTimestamp": t(1)}), &[]);
    rig.put(&table.key(4, "restore.requested"), plan.clone());
    rig.put(&table.key(4, "restore"), plan);
    rig.sync().await;

    rig.remove(&rollback);
    rig.stops_for_the_grace().await;
    assert!(rig.mirror().contains_key(&rollback));
    rig.event().await;
    assert!(!rig.mirror().contains_key(&rollback));
}

#[tokio::test]
async fn version_6_instants_that_go_before_their_archive_get_a_grace_in_any_pass() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", P6);
    table.commits(1..=3);
    rig.sync().await;
    table.forget(1);
    rig.stops_for_the_grace().await;
    rig.stops(TableState::Held).await;
}

#[tokio::test]
async fn a_change_to_merge_on_read_arrives_before_the_first_deltacommit() {
    for scope in [Scope::Timeline, Scope::Table] {
        let rig = Rig::new(scope);
        let table = Writer::create(&rig, "", P6);
        table.commits([1]);
        rig.sync().await;
        rig.put(PROPERTIES, P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"));
        table.write(2, "deltacommit", &[format!("p/.f1-0_{}.log.1_0-1-1", t(1))]);
        rig.requests();
        assert_eq!(rig.event().await.generation, 1);
        let writes = rig.writes();
        assert_order(&writes, &[PROPERTIES, ".deltacommit"]);
        assert!(!writes.iter().any(|it| it.starts_with("DELETE")));
    }
}

#[tokio::test]
async fn an_upgrade_to_version_6_keeps_the_replica_online() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &P6.replace("version=6", "version=3"));
    table.commits([1]);
    rig.sync().await;
    rig.put(PROPERTIES, P6);
    table.commits([2]);
    rig.event().await;
    assert!(!rig.writes().iter().any(|it| it.starts_with("DELETE")));
    assert_eq!(rig.mirror(), rig.source());
}
