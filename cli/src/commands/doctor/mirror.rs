//! Trying each kind of write on one object in the mirror.

use lakemirror_aws::{S3Storage, inspect};
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Condition, Location, Object, Result, Storage, Subscription};
use lakemirror_runtime::Stores;

use super::abilities;
use super::trial::{Grant, Trial};

/// One name, so that runs which cannot delete it leave only one object behind.
const PROBE: &str = ".lakemirror/doctor";

/// `sample` is a readable file of the source.
pub async fn check(
    storage: &Stores,
    subscription: &Subscription,
    sample: Option<&Object>,
    trials: &mut Vec<Trial>,
) -> Result<()> {
    let root = &subscription.mirror;
    let store = storage.mirror(root)?;
    let on_probe = |check| Trial::ok(check, root.join(PROBE));
    let grant = |action| Grant::on_objects(action, root);

    let listed = store.list(&ListRequest::delimited("")).await;
    let list = Grant::on_bucket("s3:ListBucket", root);
    trials.push(Trial::ok("list mirror", root).unless(listed, list));

    let put = store.put(PROBE, "probe".into(), &Condition::Always).await;
    let written = put.is_ok();
    trials.push(on_probe("write mirror").unless(put, grant("s3:PutObject")));
    trials.push(on_probe("read mirror").unless(store.get(PROBE).await, grant("s3:GetObject")));
    if written {
        let order = abilities::ordered_listings("mirror's order", &*store).await;
        let is_ordered = order.as_ref().map(Trial::is_ok);
        trials.extend(order);
        trials.extend(abilities::of_mirror(&*store, PROBE, is_ordered).await);
        if let Some(sample) = sample.filter(|_| store.copies_from(&subscription.source)) {
            let copied = store
                .copy(&subscription.source, &sample.into(), PROBE)
                .await;
            trials.push(on_probe("copy to mirror").unless(copied, grant("s3:PutObject")));
        }
        if let Some((s3, bucket)) = storage.s3_mirror(root).zip(root.bucket()) {
            trials.push(abort_an_upload(&s3, bucket, root).await);
        }
    }
    let deleted = store.delete(PROBE, None).await;
    trials.push(on_probe("delete from mirror").unless(deleted, grant("s3:DeleteObject")));
    Ok(())
}

async fn abort_an_upload(s3: &S3Storage, bucket: &str, root: &Location) -> Trial {
    let probe = root.join(PROBE);
    let trial = Trial::ok("abort an upload", &probe);
    match inspect::try_aborted_upload(s3, bucket, probe.path()).await {
        Ok(()) => trial,
        Err(failed) => trial.because(&failed.problem, Grant::on_objects(failed.action, root)),
    }
}
