//! The metadata table in a replica. No released Hudi writes the bucketed layout or has the drop
//! setting, so these tables are generated.

use lakemirror_engine::{Checkpoint, Depth, Scope, TableState};
use lakemirror_hudi::data_file::logical_partition;
use serde_json::json;

use crate::reading::{METADATA, PROPERTIES, property};
use crate::rig::{Rig, assert_order};
use crate::writing::{HISTORY, P6, Writer, commit_json, f, p8, rollback_metadata, t};

const INITIAL: &str = "00000000000000000";

pub struct Indexed<'r> {
    pub data: Writer<'r>,
    pub metadata: Writer<'r>,
    /// What follows a logical partition in its physical folders.
    buckets: &'static [&'static str],
}

pub const FLAT: &[&str] = &[""];
const BUCKETED: &[&str] = &["/000000", "/000003"];

impl<'r> Indexed<'r> {
    pub fn create(rig: &'r Rig, data: &str, buckets: &'static [&'static str]) -> Self {
        let metadata = Writer::create(
            rig,
            METADATA,
            &p8().replace("COPY_ON_WRITE", "MERGE_ON_READ"),
        );
        let table = Self {
            data: Writer::create(rig, "", data),
            metadata,
            buckets,
        };
        table.build("files", INITIAL, 0);
        table.list("files", "");
        table.commit(1, &["files"]);
        table
    }

    /// An empty index: its placeholders, and the commit of their `time`.
    pub fn build(&self, index: &str, time: &str, completion: u32) {
        self.metadata.put_files(&self.logs(index, time, "0-0-0"));
        let key = format!(
            "{METADATA}.hoodie/timeline/{time}_{}.deltacommit",
            t(completion)
        );
        self.data.rig.put(&key, commit_json(&[]));
    }

    pub fn list(&self, available: &str, inflight: &str) {
        let base = if self.data.is_v2 { p8() } else { P6.to_owned() };
        let keys = format!(
            "hoodie.table.metadata.partitions={available}\nhoodie.table.metadata.partitions.inflight={inflight}\n"
        );
        self.data.rig.put(PROPERTIES, base + &keys);
    }

    pub fn logs(&self, index: &str, time: &str, token: &str) -> Vec<String> {
        let log = |(group, bucket)| {
            format!(
                "{index}{bucket}/.{}-{group}-0_{time}.log.1_{token}",
                index.replace('_', "-")
            )
        };
        self.buckets.iter().enumerate().map(log).collect()
    }

    pub fn commit(&self, n: u32, indexes: &[&str]) {
        let logs: Vec<String> = indexes
            .iter()
            .flat_map(|index| self.logs(index, &t(n), "0-1-1"))
            .collect();
        self.data.begin(n, "commit");
        self.metadata.write(n, "deltacommit", &logs);
        self.data.commits([n]);
    }

    /// Begins a record index as instant 2, and returns its placeholders.
    fn begin_index(&self) -> Vec<String> {
        self.data.begin(2, "indexing");
        let placeholders = self.logs("record_index", &t(2), "0-0-0");
        self.metadata.put_files(&placeholders);
        self.list("files", "record_index");
        placeholders
    }

    /// What follows the index's deltacommit.
    fn finish_index(&self) {
        self.list("files,record_index", "");
        self.data.rig.put(&self.data.key(2, "indexing"), "{}");
    }
}

pub fn offered(rig: &Rig) -> String {
    property(&rig.mirror(), "", "hoodie.table.metadata.partitions").unwrap()
}

/// The replica follows without being withdrawn, and ends equal to the source.
pub async fn follow(rig: &Rig) -> Vec<String> {
    rig.requests();
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
    let writes = rig.writes();
    assert!(
        !writes
            .iter()
            .any(|write| write.starts_with("DELETE") && write.contains(PROPERTIES))
    );
    writes
}

#[tokio::test]
async fn flat_and_bucketed_tables_follow_commits_compactions_cleans_and_rollbacks() {
    for buckets in [FLAT, BUCKETED] {
        let rig = Rig::new(Scope::Table);
        let table = Indexed::create(&rig, &p8(), buckets);
        follow(&rig).await;

        table.commit(2, &["files"]);
        let logs = table.logs("files", &t(2), "0-1-1");
        assert_order(
            &follow(&rig).await,
            &[
                &table.data.key(2, "commit.requested"),
                &f(2),
                &logs[0],
                ".deltacommit",
                ".commit",
            ],
        );

        table
            .metadata
            .write(3, "logcompaction", &table.logs("files", &t(3), "0-1-1"));
        let base = |(group, bucket)| format!("files{bucket}/files-{group}-0_0-1-1_{}.hfile", t(4));
        table.metadata.write(
            4,
            "compaction",
            &buckets.iter().enumerate().map(base).collect::<Vec<_>>(),
        );
        follow(&rig).await;
        table.metadata.clean(5, &logs, &json!({}));
        follow(&rig).await;

        let undone = &table.logs("files", &t(6), "0-1-1")[..1];
        table.metadata.write(6, "deltacommit", undone);
        follow(&rig).await;
        table.metadata.forget(6);
        rig.remove(&format!("{METADATA}{}", undone[0]));
        let folder = undone[0].rsplit_once('/').unwrap().0;
        rig.put(
            &table.metadata.key(7, "rollback"),
            rollback_metadata(6, folder, undone, &[], &[]),
        );
        follow(&rig).await;

        let markers = rig
            .mirror()
            .into_keys()
            .filter(|key| key.starts_with(METADATA) && key.contains("partition_metadata"));
        assert_eq!(
            Vec::from_iter(markers),
            [format!("{METADATA}files/.hoodie_partition_metadata")]
        );
    }
}

#[test]
fn physical_folders_and_logical_names_map_to_one_partition() {
    for path in ["files", "files/000000", "files/000000/.log", "files/.log"] {
        assert_eq!(logical_partition(logical_partition(path)), "files");
    }
}

#[tokio::test]
async fn it_has_a_version_of_its_own() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, P6, FLAT);
    follow(&rig).await;
    table.commit(2, &["files"]);
    follow(&rig).await;
}

#[tokio::test]
async fn an_async_index_is_mirrored_as_it_grows_and_offered_last() {
    for buckets in [FLAT, BUCKETED] {
        let rig = Rig::new(Scope::Table);
        let table = Indexed::create(&rig, &p8(), buckets);
        follow(&rig).await;
        table.begin_index();
        table.commit(3, &["files", "record_index"]);
        follow(&rig).await;

        let built = [format!(
            "record_index{}/record-index-0-0_0-1-1_{}.hfile",
            buckets[0],
            t(2)
        )];
        table.metadata.write(2, "deltacommit", &built);
        table.finish_index();
        assert_order(
            &follow(&rig).await,
            &[&built[0], ".deltacommit", PROPERTIES],
        );
    }
}

#[tokio::test]
async fn an_index_keeps_the_files_that_the_source_loses_as_it_is_finished() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    let placeholders = table.begin_index();
    follow(&rig).await;

    let built = format!("record_index/record-index-0-0_0-1-1_{}.hfile", t(2));
    table.metadata.write(2, "deltacommit", &[built]);
    table.finish_index();
    let whole = rig.source();
    rig.remove(&format!("{METADATA}{}", placeholders[0]));
    rig.remove(&format!(
        "{METADATA}record_index/.hoodie_partition_metadata"
    ));
    rig.event().await;
    assert_eq!(rig.mirror(), whole);
}

#[tokio::test]
async fn a_log_from_while_an_index_was_built_is_not_taken_for_cleaned() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.begin_index();
    table.commit(3, &["files", "record_index"]);
    let built = [format!(
        "record_index/record-index-0-0_0-1-1_{}.hfile",
        t(2)
    )];
    table.metadata.put_files(&built);
    let delta = format!("{METADATA}.hoodie/timeline/{}_{}.deltacommit", t(2), t(4));
    rig.put(&delta, commit_json(&built));
    table.finish_index();
    follow(&rig).await;

    let log = table.logs("record_index", &t(3), "0-1-1").remove(0);
    rig.remove(&format!("{METADATA}{log}"));
    assert!(rig.scrub_holds().await.object.ends_with(&log));
}

#[tokio::test]
async fn an_index_is_not_offered_without_a_file_that_its_build_names() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.begin_index();
    follow(&rig).await;

    let built = [format!(
        "record_index/record-index-0-0_0-1-1_{}.hfile",
        t(2)
    )];
    table.metadata.write(2, "deltacommit", &built);
    table.finish_index();
    rig.remove(&format!("{METADATA}{}", built[0]));
    rig.faults().check = Some(Box::new(|files| {
        let offered = property(files, "", "hoodie.table.metadata.partitions");
        assert!(!offered.unwrap().contains("record_index"));
    }));
    let warnings = rig.event().await.warnings;
    assert!(warnings[0].object.ends_with(&built[0]), "{warnings:?}");
}

#[tokio::test]
async fn an_index_is_not_offered_without_the_commit_that_built_it() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.begin_index();
    table.commit(3, &["files", "record_index"]);
    follow(&rig).await;

    table.finish_index();
    rig.faults().check = Some(Box::new(|files| {
        let offered = property(files, "", "hoodie.table.metadata.partitions");
        assert!(!offered.unwrap().contains("record_index"));
    }));
    let warnings = rig.event().await.warnings;
    assert!(warnings[0].object.ends_with("record_index"), "{warnings:?}");
}

#[tokio::test]
async fn an_index_goes_only_when_it_is_disabled_and_named_for_dropping() {
    for (is_enabled, is_named) in [(true, true), (true, false), (false, false), (false, true)] {
        let rig = Rig::new(Scope::Table);
        let table = Indexed::create(&rig, &p8(), FLAT);
        let placeholders = table.logs("column_stats", INITIAL, "0-0-0");
        table.metadata.put_files(&placeholders);
        table.list("files,column_stats", "");
        follow(&rig).await;

        let drops = !is_enabled && is_named;
        if drops {
            table.list("files", "");
            rig.remove(&format!("{METADATA}column_stats/"));
        }
        table.commit(
            2,
            if is_enabled {
                &["files", "column_stats"]
            } else {
                &["files"]
            },
        );
        let writes = follow(&rig).await;
        assert_eq!(offered(&rig).contains("column_stats"), !drops);
        match writes.iter().position(|write| write.starts_with("DELETE")) {
            Some(delete) => {
                assert!(drops && writes[..delete].contains(&format!("PUT {PROPERTIES}")))
            }
            None => assert!(!drops),
        }
    }
}

#[tokio::test]
async fn a_rebuilt_one_is_replaced_whole() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    follow(&rig).await;
    rig.remove(&format!("{METADATA}files/"));
    rig.remove(&format!("{METADATA}.hoodie/timeline/"));
    table.build("files", INITIAL, 2);
    table.commit(3, &["files"]);
    let (old, new) = (
        table.metadata.key(1, "deltacommit"),
        table.metadata.key(3, "deltacommit"),
    );
    rig.faults().check = Some(Box::new(move |files| {
        assert!(!(files.contains_key(&old) && files.contains_key(&new)))
    }));
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_late_copy_from_an_earlier_build_is_not_taken_for_the_present_file() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    rig.faults().fatal = Some(Box::new(|write| write.contains(INITIAL)));
    assert!(rig.try_pass(Depth::Full).await.is_none());
    rig.faults().fatal = None;
    let key = format!("{METADATA}{}", table.logs("files", INITIAL, "0-0-0")[0]);
    let earlier = vec![b'?'; rig.source()[&key].len()];
    (rig.memory()).insert(&rig.subscription.mirror, &key, earlier);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_first_deltacommit_that_landed_after_the_next_build_is_not_taken_for_its_own() {
    let rig = Rig::new(Scope::Table);
    let indexed = format!("{P6}hoodie.table.metadata.partitions=files\n");
    let data = Writer::create(&rig, "", &indexed);
    data.commits([1]);
    let metadata = Writer::create(
        &rig,
        METADATA,
        &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"),
    );
    let first = format!("{METADATA}.hoodie/{INITIAL}.deltacommit");
    let base_file = |attempt: u32| format!("files/files-0_0-1-{attempt}_{INITIAL}.hfile");
    let build = |attempt: u32| {
        metadata.put_files(&[base_file(attempt)]);
        rig.put(&first, commit_json(&[base_file(attempt)]));
    };
    build(1);
    follow(&rig).await;

    rig.remove(&format!("{METADATA}files/"));
    build(2);
    let earlier = rig.mirror()[&first].clone();
    (rig.memory()).insert(&rig.subscription.mirror, &first, earlier);
    data.begin(2, "commit");
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn one_that_lost_every_deltacommit_up_to_one_after_its_compaction_is_stale() {
    for has_a_later_one in [false, true] {
        let rig = Rig::new(Scope::Table);
        let table = Indexed::create(&rig, &p8(), FLAT);
        let compacted = format!("files/files-0-0_0-1-1_{}.hfile", t(2));
        table.metadata.write(2, "compaction", &[compacted]);
        table.commit(3, &["files"]);
        if has_a_later_one {
            table.commit(4, &["files"]);
        }
        rig.remove(&format!("{METADATA}.hoodie/timeline/{INITIAL}"));
        table.metadata.forget(1);
        table.metadata.forget(3);
        let warning = &rig.sync().await.warnings[0];
        let cause = format!("lacks commit {}", t(3));
        assert!(warning.cause.contains(&cause), "{warning}");
        assert_eq!(offered(&rig), "");
    }
}

#[tokio::test]
async fn a_replica_goes_without_one_rather_than_keep_a_stale_one() {
    let damages: [fn(&Indexed); 3] = [
        |table| table.data.commits([2]),
        |table| {
            table.data.rig.remove(METADATA);
            table.data.commits([2]);
        },
        |table| {
            table.commit(2, &["files"]);
            table.data.rig.remove(&format!(
                "{METADATA}{}",
                table.logs("files", &t(2), "0-1-1")[0]
            ));
        },
    ];
    for damage in damages {
        let rig = Rig::new(Scope::Table);
        let table = Indexed::create(&rig, &p8(), FLAT);
        follow(&rig).await;
        damage(&table);
        let commit = table.data.key(2, "commit");
        rig.faults().check = Some(Box::new(move |files| {
            assert!(
                !files.contains_key(&commit)
                    || property(files, "", "hoodie.table.metadata.partitions")
                        .unwrap()
                        .is_empty()
            );
        }));
        assert!(
            rig.event()
                .await
                .warnings
                .iter()
                .any(|it| it.cause.contains("without a metadata table"))
        );
        assert_eq!(offered(&rig), "");
        assert!(
            rig.mirror().contains_key(&f(2))
                && !rig.mirror().keys().any(|key| key.starts_with(METADATA))
        );
        rig.assert_idle().await;
    }
}

#[tokio::test]
async fn damage_that_the_first_release_recorded_is_found_again_and_can_end() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    let log = &table.logs("files", &t(1), "0-1-1")[..1];
    rig.remove(&format!("{METADATA}{}", log[0]));
    rig.event().await;
    let stored =
        include_str!("../../../../tests/fixtures/released/0.1.0-damaged-metadata-table.json");
    let released: Checkpoint = serde_json::from_str(stored).unwrap();
    rig.edit_checkpoint(|it| it.clone_from(&released)).await;
    assert_eq!(rig.sync().await.warnings, released.warnings);
    assert_eq!(offered(&rig), "");

    table.metadata.put_files(log);
    table.commit(2, &["files"]);
    assert_eq!(rig.event().await.warnings, []);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn one_that_has_lost_a_marker_is_not_taken_up() {
    let rig = Rig::new(Scope::Table);
    Indexed::create(&rig, &p8(), FLAT);
    let marker = format!("{METADATA}files/.hoodie_partition_metadata");
    rig.remove(&marker);
    let warnings = rig.event().await.warnings;
    assert!(warnings[0].object.ends_with(&marker), "{warnings:?}");
    assert_eq!(offered(&rig), "");
}

#[tokio::test]
async fn one_that_was_discarded_for_a_lost_history_file_comes_back_with_that_file() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    follow(&rig).await;
    table.commit(2, &["files"]);
    table.metadata.archive(1..=1);
    let key = format!("{METADATA}{HISTORY}{}_{}_0.parquet", t(1), t(1));
    let bytes = rig.source()[&key].clone();
    rig.remove(&key);
    rig.event().await;
    assert_eq!(offered(&rig), "");
    rig.put(&key, bytes);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_discarded_one_never_has_a_manifest_without_its_files() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.commit(2, &["files"]);
    table.metadata.archive(1..=1);
    follow(&rig).await;
    table.list("", "");
    rig.requests();
    rig.event().await;
    let writes = rig.writes();
    let first_delete_of = |name| writes.iter().position(|it| it.contains(name)).unwrap();
    assert!(first_delete_of("manifest_1") < first_delete_of("_0.parquet"));
}

#[tokio::test]
async fn its_loss_alone_costs_the_replica_nothing() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    table.data.begin(2, "commit");
    follow(&rig).await;
    rig.remove(METADATA);
    assert!(rig.stops(TableState::Held).await.object.contains(METADATA));
    table.data.forget(2);
    assert!(rig.stops(TableState::Held).await.object.contains(METADATA));
}

#[tokio::test]
async fn one_that_was_discarded_for_a_loss_is_not_copied_again_while_it_only_loses_more() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    follow(&rig).await;
    table.commit(2, &["files"]);
    table.metadata.forget(1);
    rig.remove(&format!("{METADATA}.hoodie/timeline/{INITIAL}"));
    for lost in ["deltacommit.requested", "deltacommit.inflight"] {
        rig.remove(&table.metadata.key(2, lost));
        let warnings = rig.event().await.warnings;
        assert!(warnings[0].cause.contains("vanished"), "{warnings:?}");
        assert_eq!(offered(&rig), "");
        assert!(rig.mirror().contains_key(&table.data.key(2, "commit")));
    }
}

#[tokio::test]
async fn a_deltacommit_that_begins_and_is_archived_after_the_scan_keeps_its_log() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed {
        data: Writer::create(&rig, "", P6),
        metadata: Writer::create(
            &rig,
            METADATA,
            &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"),
        ),
        buckets: FLAT,
    };
    table.list("files", "");
    table.data.begin(2, "commit");
    table.commit(3, &["files"]);
    // Both scans have finished by the first write of the switch.
    rig.faults().fatal = Some(Box::new(|write| write.ends_with(".requested")));
    assert!(rig.try_pass(Depth::Full).await.is_none());
    rig.faults().fatal = None;

    table.commit(2, &["files"]);
    table.metadata.forget(2);
    rig.sync().await;
    assert_eq!(offered(&rig), "files");
    assert_eq!(rig.mirror(), rig.source());
}
