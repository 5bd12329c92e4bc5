use std::collections::BTreeSet;

use lakemirror_engine::{
    Clock, Context, Cursor, Depth, Format, Next, Plan, ProblemKind, Result, Scope, ScrubSchedule,
    Settings, TableState, Write,
};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, assert_problem, life, recording};

/// The pieces of a scrub, three keys each. None is applied.
async fn pieces(lake: &Lake) -> Result<Vec<Plan>> {
    let (mut plans, mut cursor) = (Vec::new(), Cursor::default());
    loop {
        let context = Context {
            source: &lake.source_reader(),
            mirror: &lake.mirror_reader(),
            scope: Scope::Table,
            depth: Depth::Full,
            settings: Settings {
                files_per_plan: 3.try_into().unwrap(),
                ..Settings::default()
            },
            cursor: &cursor,
            was_in_sync: true,
            hints: &BTreeSet::new(),
            missing: &BTreeSet::new(),
            adopting: false,
            can_share: false,
            shares_pending: false,
            now: lake.clock.now(),
        };
        let plan = Paimon.scrub(context).await?;
        let is_last = plan.next == Next::Done;
        assert_ne!(plan.cursor, cursor);
        cursor = plan.cursor.clone();
        plans.push(plan);
        if is_last {
            assert_eq!(cursor, Cursor::default());
            return Ok(plans);
        }
    }
}

async fn scrubbing_pass(lake: &mut Lake) -> lakemirror_engine::Checkpoint {
    lake.clock.skip_a_minute();
    lake.engine = (lake.engine.clone()).with_scrubs(ScrubSchedule::Once(lake.clock.now()));
    lake.pass(Depth::Full).await
}

#[tokio::test]
async fn it_copies_exactly_the_files_that_the_mirror_lacks_or_has_cut() {
    let lake = Lake::synced(&recording("vectors"), 5, Scope::Table).await;
    let mirror = &lake.subscription.mirror;
    let mut files = lake.mirror();
    files.retain(|key, _| key.contains("bucket-") || key.starts_with("manifest/"));
    let mut damaged = Vec::new();
    for (number, (key, bytes)) in files.iter().enumerate() {
        match number % 3 {
            0 => lake.storage.remove(mirror, key),
            1 => lake.storage.insert(mirror, key, bytes.slice(1..)),
            _ => continue,
        }
        damaged.push(("copy", key.as_str()));
    }
    let plans = pieces(&lake).await.unwrap();
    assert!(plans.len() > 5);
    let writes = plans.iter().flat_map(Plan::writes);
    assert_eq!(
        Vec::from_iter(writes.map(|it| (it.verb(), it.key()))),
        damaged
    );
}

#[tokio::test]
async fn files_that_expired_since_the_last_pass_are_no_loss() {
    let recording = recording("append");
    let lake = Lake::synced(&recording, 9, Scope::Table).await;
    lake.set_source(recording.files_after(usize::MAX));
    let plans = pieces(&lake).await.unwrap();
    assert!(
        plans
            .iter()
            .all(|it| it.is_empty() && it.warnings.is_empty())
    );
}

#[tokio::test]
async fn a_live_file_that_the_source_lost_holds_the_table_until_it_is_back() {
    for (name, steps, partition) in [
        ("branch_beside_main", 2, "city=rome"),
        ("only_a_branch", 4, "city=lima"),
    ] {
        let mut lake = Lake::synced(&life(name), steps, Scope::Table).await;
        let files = lake.source();
        lake.remove_under(partition);
        assert_problem(
            scrubbing_pass(&mut lake).await,
            ProblemKind::Held,
            partition,
        );
        assert_problem(lake.pass(Depth::Event).await, ProblemKind::Held, partition);
        assert_eq!(lake.take_writes(), []);
        lake.set_source(files);
        lake.assert_in_sync(lake.pass(Depth::Full).await);
    }
}

#[tokio::test]
async fn a_side_branch_that_the_source_broke_is_only_a_warning() {
    let mut lake = Lake::synced(&life("branch_beside_main"), 4, Scope::Table).await;
    lake.remove_under("city=lima");
    let checkpoint = scrubbing_pass(&mut lake).await;
    assert_eq!(checkpoint.state, TableState::InSync);
    assert!(checkpoint.warnings[0].cause.contains("branch dev"));
}

/// Version 0.1.0 left out a file whose name another partition had, and a branch without `schema-0`.
#[tokio::test]
async fn a_replica_with_omissions_heals_by_copies_alone() {
    for (name, omitted) in [
        ("equal_file_names", "city=lima/"),
        ("branch_without_first_schema", "branch/"),
    ] {
        let mut lake = Lake::unjudged(Scope::Table);
        lake.set_source(life(name).files_after(usize::MAX));
        lake.pass(Depth::Full).await;
        for key in lake.mirror().keys().filter(|key| key.starts_with(omitted)) {
            lake.storage.remove(&lake.subscription.mirror, key);
        }
        lake.take_writes();
        let checkpoint = scrubbing_pass(&mut lake).await;
        // A branch that arrives is news, and no repair.
        let mended = u64::from(name == "equal_file_names");
        assert_eq!(checkpoint.scrubs.last.as_ref().unwrap().mended, mended);
        lake.assert_in_sync(checkpoint);
        lake.assert_whole_copy();
        let writes = lake.take_writes();
        assert!(
            writes
                .iter()
                .all(|it| matches!(it, Write::Copy(_) | Write::Put { .. }))
        );
    }
}
