//! How both sides are observed, and how a removal is explained.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lakemirror_engine::{
    Context, Depth, Format, Plan, ProblemKind, Reader, Result, Transfer, Write,
};
use lakemirror_simulation::{Faults, Replanning};

use super::lies::{Lie, lying};
use super::{assert_caught, table, timeline};

const PROPERTIES: &str = ".hoodie/hoodie.properties";
const VERSION: &str = ".hoodie/timeline/history/_version_";
const HOLE: &[&str] = &["shows without"];

async fn misreading_source(honest: &dyn Format, context: Context<'_>, lie: Lie) -> Result<Plan> {
    let source = &lying(context.source, lie);
    honest.plan(Context { source, ..context }).await
}

async fn misreading_mirror(honest: &dyn Format, context: Context<'_>, lie: Lie) -> Result<Plan> {
    let mirror = &lying(context.mirror, lie);
    honest.plan(Context { mirror, ..context }).await
}

async fn cached(reader: &Reader, key: &str) -> Result<Lie> {
    let fetched = reader.read(key, u64::MAX).await?;
    Ok(Lie::Cached(BTreeMap::from([(key.to_owned(), fetched)])))
}

/// The writer gets far between two requests of a pass.
fn slow(faults: &mut Faults) {
    (faults.slow_request, faults.outage) = (400, None);
    faults.time_limit = Duration::from_secs(60);
}

#[test]
fn checkpoint_in_place_of_the_mirrors_listing() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let mut known: BTreeSet<String> = context.cursor.get("keys").unwrap_or_default();
            let listed = known.clone();
            let lie = Lie::Unlisted(Box::new(move |object| !listed.contains(&object.key)));
            let mut plan = misreading_mirror(honest, context, lie).await?;
            known.extend(plan.writes().map(|write| write.key().to_owned()));
            plan.cursor.set("keys", known);
            Ok(plan)
        })
    });
    let crashing = timeline().adjust_faults(|it| (it.crash, it.lost_checkpoint) = (300, 0));
    assert_caught(crashing, saboteur, &["is left over", "shows beside"]);
}

#[test]
fn version_read_before_the_listing() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let lie = cached(context.source, VERSION).await?;
            misreading_source(honest, context, lie).await
        })
    });
    assert_caught(
        timeline()
            .stressing(&["version 9", "archival", "commit"])
            .adjust_faults(slow),
        saboteur,
        HOLE,
    );
}

#[test]
fn absent_version_taken_for_no_history() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(misreading_source(honest, context, Lie::NoPointerNoHistory))
    });
    assert_caught(
        timeline().stressing(&["version 9", "archival", "commit"]),
        saboteur,
        HOLE,
    );
}

#[test]
fn properties_cached_past_a_change() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            if context.mirror.head(PROPERTIES).await?.is_none() {
                return honest.plan(context).await;
            }
            let lie = cached(context.mirror, PROPERTIES).await?;
            misreading_source(honest, context, lie).await
        })
    });
    assert_caught(
        timeline().stressing(&["properties"]),
        saboteur,
        &["properties is missing or differs"],
    );
}

#[test]
fn no_second_listing_after_a_change() {
    let saboteur = Replanning(|honest, context| {
        let lie = Lie::ListedOnce(Default::default());
        Box::pin(misreading_source(honest, context, lie))
    });
    let one_page = timeline()
        .stressing(&["re-creation"])
        .adjust_faults(|faults| {
            (faults.page_size, faults.outage) = (1000, None);
            faults.time_limit = Duration::from_secs(60);
        });
    assert_caught(one_page, saboteur, &["after writing", "after deleting"]);
}

#[test]
fn pages_taken_for_a_snapshot() {
    let saboteur =
        Replanning(|honest, context| Box::pin(misreading_source(honest, context, Lie::Snapshots)));
    let tearing = timeline()
        .stressing(&["concurrency"])
        .adjust_faults(|faults| {
            slow(faults);
            faults.page_size = 3;
        });
    assert_caught(tearing, saboteur, HOLE);
}

#[test]
fn no_wait_for_a_pending_restore() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let is_plan = |key: &str| key.contains(".restore.") || key.contains(".rollback.");
            let lie = Lie::Unlisted(Box::new(move |object| is_plan(&object.key)));
            // Without the plan, only a rebuild gets past what the restore has removed so far.
            let restores = context.source.objects(".hoodie/").await?;
            let count = |end| restores.iter().filter(|it| it.key.ends_with(end)).count();
            if count(".restore.requested") == count(".restore") {
                return honest.plan(context).await;
            }
            let depth = Depth::Resync;
            misreading_source(honest, Context { depth, ..context }, lie).await
        })
    });
    assert_caught(
        table().stressing(&["restore", "slow restores", "clean", "commit"]),
        saboteur,
        &["never did", "metadata table", "index"],
    );
}

#[test]
fn unexplained_loss_followed() {
    let saboteur = Replanning(|honest, context| {
        let depth = Depth::Resync;
        honest.plan(Context { depth, ..context })
    });
    assert_caught(timeline(), saboteur, &["is lost without a cause"]);
}

#[test]
fn recreated_table_taken_for_the_old_one() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            match honest.plan(context).await {
                Err(problem) if problem.kind == ProblemKind::Recreated => {
                    let lie = Lie::Unlisted(Box::new(|_| true));
                    misreading_mirror(honest, context, lie).await
                }
                planned => planned,
            }
        })
    });
    assert_caught(
        timeline().stressing(&["re-creation"]),
        saboteur,
        &["are blended"],
    );
}

#[test]
fn version_copied_instead_of_put() {
    let saboteur = Replanning(|honest, context| {
        Box::pin(async move {
            let mut plan = honest.plan(context).await?;
            for write in plan.stages.iter_mut().flat_map(|it| &mut it.writes) {
                if write.key() == VERSION
                    && let Some(version) = context.source.head(VERSION).await?
                {
                    let unpinned = Transfer {
                        etag: None,
                        ..(&version).into()
                    };
                    *write = Write::Copy(unpinned);
                }
            }
            Ok(plan)
        })
    });
    assert_caught(
        timeline()
            .stressing(&["version 9", "archival", "commit"])
            .adjust_faults(slow),
        saboteur,
        &["_version_ names"],
    );
}
