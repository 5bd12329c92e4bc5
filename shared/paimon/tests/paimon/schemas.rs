//! Schemas that are deleted or replaced.

use lakemirror_engine::store::ListRequest;
use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Depth, Format, ProblemKind, Scope};
use lakemirror_paimon::Paimon;

use crate::counting::Counting;
use crate::lake::{Lake, SCOPES, SIX_SNAPSHOTS, assert_problem, life, recording};
use crate::verify::{Mode, verdicts, verify};

#[tokio::test]
async fn a_schema_that_nothing_uses_may_go() {
    let recording = life("unused_schemas");
    for scope in SCOPES {
        let lake = Lake::new(&recording, scope);
        for step in &recording.steps {
            step.apply(&lake.storage, &lake.subscription.source);
            assert_eq!(verdicts(&verify(&lake, Mode::Sizes).await), [Verdict::Lag]);
            lake.assert_in_sync(lake.pass(Depth::Event).await);
            lake.assert_converged(&step.label);
        }
        assert!(lake.kept().iter().any(|(key, _)| key == "schema/schema-0"));
    }
}

#[tokio::test]
async fn a_schema_that_only_data_files_use_may_not() {
    for scope in SCOPES {
        let lake = Lake::synced(&life("unused_schemas"), usize::MAX, scope).await;
        lake.remove("schema/schema-1");
        assert_eq!(
            verdicts(&verify(&lake, Mode::Sizes).await),
            [Verdict::SourceDamage]
        );
        for depth in [Depth::Event, Depth::Resync] {
            let checkpoint = lake.pass(depth).await;
            let remedy = &checkpoint.problem.as_ref().unwrap().remedy;
            assert_eq!(remedy.contains("promote"), scope == Scope::Table);
            assert_problem(checkpoint, ProblemKind::Held, "schema-1");
        }
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn a_table_without_its_first_schema_is_found_and_told_from_a_new_one() {
    let lake = Lake::synced(&life("unused_schemas"), usize::MAX, Scope::Table).await;
    let source = lake.source_reader();
    lake.remove_under("snapshot/");
    let page = source.page(&ListRequest::delimited("")).await.unwrap();
    assert_eq!(Paimon.is_table(&source, &page).await, Ok(true));

    lake.set_source(recording("evolution").files_after(3));
    lake.edit("schema/schema-0", |it| it["timeMillis"] = i64::MAX.into());
    assert_problem(
        lake.pass(Depth::Event).await,
        ProblemKind::Recreated,
        "schema-0",
    );
}

#[tokio::test]
async fn a_snapshot_that_expires_as_it_is_read_leaves_before_its_schema_is_replaced() {
    let recording = life("unused_schemas");
    for scope in SCOPES {
        let mut lake = Lake::unjudged(scope);
        lake.set_source(recording.files_after(usize::MAX));
        lake.assert_in_sync(lake.pass(Depth::Full).await);
        let source = lake.source();
        let latest: u64 = str::from_utf8(&source["snapshot/LATEST"])
            .unwrap()
            .parse()
            .unwrap();
        let [old, new] = [latest, latest + 1].map(|id| format!("snapshot/snapshot-{id}"));
        let snapshot: serde_json::Value = serde_json::from_slice(&source[&old]).unwrap();
        let schema = format!("schema/schema-{}", snapshot["schemaId"]);

        lake.edit(&schema, |it| it["comment"] = "from a branch".into());
        lake.put(&new, source[&old].clone());
        lake.edit(&new, |it| it["id"] = (latest + 1).into());
        lake.put("snapshot/LATEST", (latest + 1).to_string());
        let older = source
            .into_keys()
            .filter(|key| key.starts_with("snapshot/snapshot-"));
        (Counting::install(&mut lake).vanishing.lock().unwrap()).extend(older);
        lake.take_writes();
        lake.pass(Depth::Full).await;

        let writes = lake.take_writes();
        let at = |verb, key: &str| {
            let position = writes
                .iter()
                .position(|it| (it.verb(), it.key()) == (verb, key));
            position.unwrap_or_else(|| panic!("no {verb} of {key} in {writes:?}"))
        };
        assert!(at("delete", &old) < at("put", &schema));
    }
}

#[tokio::test]
async fn a_snapshot_does_not_arrive_without_a_schema_that_goes_as_it_is_read() {
    for scope in SCOPES {
        let mut lake = Lake::unjudged(scope);
        let files = recording("append").files_after(SIX_SNAPSHOTS);
        let in_branch = |key: &str| format!("branch/branch-b/{key}");
        lake.set_source(files.clone());
        for key in ["schema/schema-0", "snapshot/snapshot-4"] {
            lake.put(&in_branch(key), files[key].clone());
        }
        lake.assert_in_sync(lake.pass(Depth::Full).await);
        lake.take_writes();
        for key in ["schema/schema-1", "snapshot/snapshot-5"] {
            lake.put(&in_branch(key), files[key].clone());
        }
        let schema = in_branch("schema/schema-1");
        (Counting::install(&mut lake).vanishing.lock().unwrap()).push(schema);
        lake.pass(Depth::Event).await;
        assert_eq!(lake.take_writes(), []);
    }
}
