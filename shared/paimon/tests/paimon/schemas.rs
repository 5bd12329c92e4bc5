//! Schemas that a user deletes.

use lakemirror_engine::store::ListRequest;
use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Depth, Format, ProblemKind, Scope};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, SCOPES, assert_problem, life, recording};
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
