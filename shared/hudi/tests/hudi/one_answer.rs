//! Questions about a table that the planner, `verify` and a promotion must answer alike.

use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Reader, Scope, TableState};
use lakemirror_hudi::history::{Contents, rows};

use crate::metadata_table::{FLAT, Indexed};
use crate::reading::{METADATA, history, property};
use crate::rig::Rig;
use crate::verify::{Look, damage, mirrored, verify};
use crate::writing::{Writer, commit_json, f, p8, t};

#[tokio::test]
async fn a_log_that_completed_after_a_compaction_was_requested_is_live() {
    for is_archived in [false, true] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8().replace("COPY_ON_WRITE", "MERGE_ON_READ"));
        table.write(1, "deltacommit", &[f(1)]);
        let log = [format!("p/.f1-0_{}.log.1_0-1-1", t(2))];
        table.put_files(&log);
        rig.put(
            &format!(".hoodie/timeline/{}_{}.deltacommit", t(2), t(4)),
            commit_json(&log),
        );
        table.write(3, "compaction", &[f(3)]);
        if is_archived {
            table.archive(1..=2);
        }
        rig.sync().await;
        rig.remove(&log[0]);
        let found = damage(verify(&rig, Look::Sizes).await);
        assert_eq!(
            (&found[0].key, found[0].verdict),
            (&log[0], Verdict::SourceDamage)
        );
        // An empty commit calls for a rebuild.
        rig.put(&table.key(5, "deltacommit"), "");
        assert!(rig.stops(TableState::Held).await.object.ends_with(&log[0]));
    }
}

#[tokio::test]
async fn a_metadata_table_that_missed_an_earlier_commit_is_not_offered() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    rig.sync().await;
    table.data.commits([2]);
    table.commit(3, &["files"]);
    assert!(
        rig.event().await.warnings[0]
            .cause
            .contains(&format!("lacks commit {}", t(2)))
    );
    assert_eq!(
        property(&rig.mirror(), "", "hoodie.table.metadata.partitions").unwrap(),
        ""
    );
    assert_eq!(
        damage(verify(&rig, Look::Sizes).await)[0].verdict,
        Verdict::SourceDamage
    );
}

#[tokio::test(start_paused = true)]
async fn schemaless_history_tells_verify_which_files_are_foreign() {
    let (rig, _) = mirrored("upgrade_v6_v8", None, Scope::Table).await;
    let (source, mut schemaless) = (Reader::new(rig.memory().open(&rig.subscription.source)), 0);
    for key in history(&rig.source(), "")
        .iter()
        .filter(|it| it.ends_with(".parquet"))
    {
        let file = source.spool(key).await.unwrap().unwrap();
        let count =
            &mut |row: rows::Row| schemaless += usize::from(row.metadata.unwrap()[0] != b'O');
        rows::read(file, &|_, _| true, count).unwrap();
        Contents::read(&source, key).await.unwrap().unwrap();
    }
    assert!(schemaless > 0);
    let real = rig
        .source()
        .into_keys()
        .find(|it| it.starts_with("city=") && it.ends_with(".parquet"));
    let foreign = real.unwrap().replacen("-0_", "-9_", 1);
    rig.memory()
        .insert(&rig.subscription.mirror, &foreign, "PAR1");
    assert_eq!(
        damage(verify(&rig, Look::MirrorAlone).await)[0].key,
        foreign
    );
}

#[tokio::test]
async fn a_pending_savepoint_withholds_no_deltacommit() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.commit(2, &["files"]);
    rig.put(&table.data.key(2, "savepoint.inflight"), "");
    rig.sync().await;
    let delta = table.metadata.key(2, "deltacommit");
    rig.memory().remove(&rig.subscription.mirror, &delta);
    let found = damage(verify(&rig, Look::Sizes).await);
    assert!(found.iter().any(|it| it.key == delta), "{found:?}");
}

#[tokio::test]
async fn an_empty_clustering_plan_is_damage() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    let plan = table.key(2, "clustering.requested");
    rig.put(&plan, "");
    assert!(rig.sync().await.warnings[0].object.ends_with(&plan));
    assert_eq!(damage(verify(&rig, Look::Sizes).await)[0].key, plan);
}

#[tokio::test]
async fn a_log_of_an_unfinished_write_is_no_placeholder_whatever_its_token() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.data.begin(2, "commit");
    table.metadata.begin(2, "deltacommit");
    table
        .metadata
        .put_files(&table.logs("files", &t(2), "0-0-0"));
    rig.sync().await;
    assert!(
        !rig.mirror()
            .keys()
            .any(|key| key.contains(&format!("{}.log", t(2))))
    );
    assert_eq!(verify(&rig, Look::Sizes).await, []);
}

#[tokio::test]
async fn an_index_that_was_offered_while_empty_gets_its_marker_with_its_first_log() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.build("column_stats", "00000000000000001", 0);
    rig.remove(&format!(
        "{METADATA}column_stats/.hoodie_partition_metadata"
    ));
    table.list("column_stats,files", "");
    rig.sync().await;
    table.commit(2, &["files", "column_stats"]);
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}
