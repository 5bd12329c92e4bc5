//! The order of the checks: the data table, then its metadata table, each a range at a time.

use lakemirror_engine::verification::{Check, Fault, Finding, LeftBehind, Verdict};
use lakemirror_engine::{ProblemKind, Result, Scope};

use super::accounts::{self, Listener};
use super::findings::Findings;
use super::{metadata, soundness};
use crate::diff::files;
use crate::diff::standing::Standing;
use crate::table::files::{FILES_PER_RANGE, data_objects};
use crate::table::layout::{Layout, METADATA_TABLE, PROPERTIES};
use crate::table::listing::Listed;
use crate::table::metadata_table::Indexes;
use crate::table::state::{TableRole, TableState};

pub(crate) async fn verify(check: Check<'_>, listener: Option<Listener<'_>>) -> Result<()> {
    verify_in_ranges(check, listener, FILES_PER_RANGE).await
}

async fn verify_in_ranges(
    check: Check<'_>,
    listener: Option<Listener<'_>>,
    files: usize,
) -> Result<()> {
    let Some(data) = verify_table(check, (check, TableRole::Data), listener, files).await? else {
        return Ok(());
    };
    if check.scope == Scope::Timeline {
        return Ok(());
    }
    let has_one = |table: &&TableState| !Indexes::of(table.properties()).is_empty();
    let source = data.source.as_ref().filter(has_one);
    let nested_source = source.map(|source| source.reader.at(METADATA_TABLE));
    let nested = Check {
        source: nested_source.as_ref(),
        mirror: &check.mirror.at(METADATA_TABLE),
        findings: &|mut finding: Finding| {
            finding.key.insert_str(0, METADATA_TABLE);
            (check.findings)(finding);
        },
        ..check
    };
    if !has_one(&&data.mirror) {
        return match source {
            Some(source) => report_going_without(nested, source).await,
            None => Ok(()),
        };
    }
    let table = Check {
        source: check.source.filter(|_| data.source.is_some()),
        ..check
    };
    let nested_listener = |mut left: LeftBehind| {
        left.key.insert_str(0, METADATA_TABLE);
        listener.inspect(|listener| listener(left));
    };
    let listener = listener.map(|_| &nested_listener as Listener<'_>);
    verify_table(nested, (table, TableRole::Metadata), listener, files).await?;
    Ok(())
}

async fn report_going_without(nested: Check<'_>, source: &TableState) -> Result<()> {
    let mut is_stale = false;
    if Indexes::are_mirrored(source.properties())
        && let Ok(metadata) = source.load_metadata_table().await?
    {
        let blame = |_: &str| Some(Verdict::SourceDamage);
        is_stale = soundness::report_unrecorded(nested, (source, &metadata), blame).await?;
    }
    if !is_stale {
        let detail = "the replica goes without the source's metadata table, so readers list files";
        nested.report(Verdict::Note, Fault::Missing, "", detail);
    }
    Ok(())
}

/// `check` is of the table with this `role` in the data table `data`. Returns what was seen,
/// unless the mirror is no table.
async fn verify_table(
    check: Check<'_>,
    (data, role): (Check<'_>, TableRole),
    listener: Option<Listener<'_>>,
    files: usize,
) -> Result<Option<Standing>> {
    let mut standing = match Standing::read(data.source, data.mirror, role).await? {
        Ok(standing) => standing,
        Err(cause) => {
            no_table(check, role == TableRole::Metadata, &cause, files).await?;
            return Ok(None);
        }
    };
    let mut findings = Findings::default();
    metadata::find(check, &mut standing, &mut findings).await?;
    soundness::find(check, &standing, &mut findings).await?;
    findings.report(check).await?;
    accounts::find(check, &standing, listener).await?;
    if check.scope == Scope::Timeline {
        return Ok(Some(standing));
    }
    let is_compared = standing.source.is_some();
    let check = Check {
        source: check.source.filter(|_| is_compared),
        ..check
    };
    let mut objects = data_objects(check.source, check.mirror, None).until_the_end();
    loop {
        let range = objects.range(files).await?;
        // After the listing, so that the timelines explain all that it shows.
        let later = Standing::read(data.source, data.mirror, role).await?;
        let Ok(mut later) = later else {
            let detail = "a rebuild withdrew it while the files were compared";
            check.report(Verdict::Lag, Fault::Missing, PROPERTIES, detail);
            return Ok(None);
        };
        later.source.take_if(|_| !is_compared);
        let found = files::compare(check, &later, &range).await?;
        for (object, why) in found.left_behind {
            accounts::tell(listener, object, why);
        }
        let mut findings = Findings::default();
        for it in found.faults {
            let sighting = (it.original.as_ref(), it.copy.as_ref());
            findings.add(&it.key, sighting, it.verdict, it.fault, it.detail);
        }
        findings.report(check).await?;
        if range.end.is_none() {
            return Ok(Some(standing));
        }
    }
}

/// The mirror has no whole properties. A first copy puts them last, after the instants.
async fn no_table(
    check: Check<'_>,
    is_metadata_table: bool,
    cause: &str,
    files: usize,
) -> Result<()> {
    let mut is_first_copy = check.source.is_some() && !is_metadata_table;
    for layout in [Layout::default_v1(), Layout::default_v2()] {
        let timeline = Listed::read(check.mirror, &layout).await?.timeline;
        is_first_copy &= timeline.completed().next().is_none();
    }
    let (verdict, fault, detail) = match check.mirror.head(PROPERTIES).await? {
        Some(_) => (Verdict::MirrorDamage, Fault::Unreadable, cause),
        None if is_first_copy => (
            Verdict::Lag,
            Fault::Missing,
            "the first copy has not finished",
        ),
        None => (
            Verdict::MirrorDamage,
            Fault::Missing,
            "without it the mirror is no table",
        ),
    };
    check.report(verdict, fault, PROPERTIES, detail);
    // Damage in the source may be what holds the copy up.
    let Some(source) = check.source.filter(|_| !is_metadata_table) else {
        return Ok(());
    };
    let of_source = Check {
        source: None,
        mirror: source,
        findings: &|finding: Finding| {
            if finding.verdict <= Verdict::SourceDamage {
                let verdict = Verdict::SourceDamage;
                (check.findings)(Finding { verdict, ..finding });
            }
        },
        ..check
    };
    match Box::pin(verify_in_ranges(of_source, None, files)).await {
        Err(problem) if problem.kind == ProblemKind::Invalid => {
            check.report(
                Verdict::SourceDamage,
                Fault::Unreadable,
                PROPERTIES,
                problem.cause,
            );
            Ok(())
        }
        verified => verified,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use lakemirror_engine::memory::MemoryStorage;
    use lakemirror_engine::{Location, Reader, SystemClock};
    use lakemirror_test_support::Recording;

    use super::*;

    #[tokio::test]
    async fn the_size_of_a_range_changes_no_finding() {
        let (storage, table) = (
            MemoryStorage::new(Arc::new(SystemClock)),
            Location::s3("b", "t"),
        );
        let steps = Recording::load("v8_mor").steps;
        steps.iter().for_each(|step| step.apply(&storage, &table));
        let keys = storage.contents(&table).into_keys();
        let data = keys.filter(|key| !key.starts_with(".hoodie/"));
        data.step_by(2).for_each(|key| storage.remove(&table, &key));
        let findings = async |files| {
            let found = Mutex::new(std::collections::BTreeSet::new());
            let check = Check {
                source: None,
                mirror: &Reader::new(storage.open(&table)),
                scope: Scope::Table,
                deep: false,
                findings: &|finding| found.lock().unwrap().extend([finding]),
            };
            verify_in_ranges(check, None, files).await.unwrap();
            found.into_inner().unwrap()
        };
        let whole = findings(FILES_PER_RANGE).await;
        assert!(whole.iter().any(|it| it.fault == Fault::Dangling));
        assert_eq!(findings(1).await, whole);
        assert_eq!(findings(3).await, whole);
    }
}
