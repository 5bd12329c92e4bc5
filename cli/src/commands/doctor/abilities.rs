//! Trying what a store says that it can do, and naming the guarantee that rests on each ability.

use futures::{StreamExt, stream};
use lakemirror_engine::store::{Abilities, Download, ListRequest, StoreResult, Support};
use lakemirror_engine::{Condition, Object, ReadStore, Store, StoreErrorKind, Time};

use super::trial::Trial;

/// Reads the first page of `store` twice: from its start, and from its middle.
pub async fn ordered_listings(check: &'static str, store: &dyn ReadStore) -> Option<Trial> {
    let keys = async |request| {
        let page = store.list(&request).await.ok()?;
        Some(Vec::from_iter(page.objects.into_iter().map(|it| it.key)))
    };
    let all = keys(ListRequest::recursive("")).await?;
    let middle = all.get(all.len() / 2).filter(|key| !key.is_empty())?;
    let rest = keys(ListRequest::recursive("").after(middle)).await?;
    let trial = Trial::ok(check, store.location());
    let is_ordered = all.is_sorted() && rest.is_sorted() && rest.iter().all(|key| key > middle);
    Some(match is_ordered {
        true => trial,
        false => trial.failed(
            "the server does not list keys in byte order from a given key, so source and mirror cannot be compared",
            "Use a server that lists as S3 does",
        ),
    })
}

/// `probe` exists, and may be overwritten or deleted. Trials that fail for want of a permission are
/// left to the checks of permissions.
pub async fn of_mirror(store: &dyn Store, probe: &str, is_ordered: Option<bool>) -> Vec<Trial> {
    let on_probe = |check| Trial::ok(check, store.location().join(probe));
    let (claimed, mut trials) = (store.abilities(), Vec::new());
    let mut found = Abilities {
        ordered_listings: is_ordered.map_or(claimed.ordered_listings, Support::from),
        ..Abilities::default()
    };
    // An ETag that was once the probe's is well formed for any server.
    let prepared = async {
        let stale = store.put(probe, "old".into(), &Condition::Always).await?;
        StoreResult::Ok((stale, keeps_times(store, probe).await?))
    };
    let (stale, kept_times) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) if error.kind == StoreErrorKind::Denied => return trials,
        Err(error) => return vec![on_probe("conditional write").because(&error.into(), None)],
    };
    found.kept_times = kept_times.into();

    let conditions = [Condition::Absent, Condition::Matches(stale.clone())];
    let mut put = Ok(true);
    for condition in &conditions {
        let refused = is_refused(store.put(probe, "probe".into(), condition).await);
        put = put.and_then(|so_far| Ok(so_far && refused?));
    }
    let deleted = is_refused(store.delete(probe, Some(&stale)).await);
    let probes = [
        (
            "conditional write",
            put,
            claimed.conditional_writes,
            &mut found.conditional_writes,
            "the server ignores If-None-Match or If-Match, so only the lease stops a stalled run from overwriting the marker of a promoted table, or a second source from claiming the mirror",
        ),
        (
            "conditional delete",
            deleted,
            claimed.conditional_deletes,
            &mut found.conditional_deletes,
            "the server ignores If-Match on a delete, so only the lease stops a stalled run from deleting a newer file of the same name",
        ),
    ];
    for (check, honoured, claimed, found, weaker) in probes {
        let trial = on_probe(check);
        let remedy = "Use one state for all runs and unlock only a run that has ended, or use a server that honours the condition";
        *found = honoured.clone().map_or(Support::Unknown, Support::from);
        trials.push(match honoured {
            Ok(true) => trial,
            Ok(false) if claimed == Support::Yes => trial.failed(weaker, remedy),
            Ok(false) => trial.warning(weaker, remedy),
            Err(error) if error.kind == StoreErrorKind::Denied => continue,
            Err(error) => trial.because(&error.into(), None),
        });
    }
    trials.push(Trial::ok("mirror's abilities", store.location()).with_abilities(found));
    trials
}

/// Whether a write with a false condition was refused for that.
fn is_refused<T>(written: StoreResult<T>) -> StoreResult<bool> {
    match written {
        Err(error) if error.kind == StoreErrorKind::ConditionFailed => Ok(true),
        written => written.map(|_| false),
    }
}

async fn keeps_times(store: &dyn Store, probe: &str) -> StoreResult<bool> {
    let long_ago = Time::UNIX_EPOCH + chrono::TimeDelta::days(10_000);
    let download = Download {
        object: Object {
            key: probe.to_owned(),
            size: 5,
            etag: String::new(),
            modified: long_ago,
        },
        body: stream::iter([Ok("probe".into())]).boxed(),
    };
    store.upload(probe, download).await?;
    Ok((store.head(probe).await?).is_some_and(|it| it.modified == long_ago))
}

/// `conditional writes: yes, ...`
pub fn describe(abilities: Abilities) -> String {
    let word = |support| match support {
        Support::Yes => "yes",
        Support::No => "no",
        Support::Unknown => "not known",
    };
    format!(
        "conditional writes: {}, conditional deletes: {}, kept times: {}, ordered listings: {}",
        word(abilities.conditional_writes),
        word(abilities.conditional_deletes),
        word(abilities.kept_times),
        word(abilities.ordered_listings)
    )
}
