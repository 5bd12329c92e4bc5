//! Trying to list and read a source.

use std::collections::BTreeMap;

use lakemirror_engine::discovery::{Search, Terms};
use lakemirror_engine::location::join_key;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{
    Formats, Object, ReadStore, Reader, Result, Scope, Storage, Subscription, Table,
};

use super::abilities;
use super::trial::{Grant, Trial};

/// The search for a table to try gives up after this many rounds of listings.
const SEARCH_STEPS: usize = 20;
const ABSENT_KEY: &str = ".lakemirror/absent";

/// Returns a small metadata file that it could read, with its key under the source.
pub async fn check(
    storage: &dyn Storage,
    formats: &Formats,
    subscription: &Subscription,
    trials: &mut Vec<Trial>,
) -> Result<Option<Object>> {
    let root = &subscription.source;
    let store = storage.source(root)?;
    let listed = store.list(&ListRequest::delimited("")).await;
    let list = Grant::on_bucket("s3:ListBucket", root);
    let trial = Trial::ok("list source", root).unless(listed, list);
    let listable = trial.is_ok();
    trials.push(trial);

    if listable {
        trials.extend(abilities::ordered_listings("source's order", &*store).await);
    }

    let reader = Reader::new(store.clone());
    let table = match listable {
        true => first_table(&reader, formats, subscription, trials).await?,
        false => None,
    };
    let Some(table) = table else {
        // Without the right to list, S3 refuses an absent key whatever else is allowed.
        if listable {
            trials.push(read("read source", &*store, ABSENT_KEY).await);
        }
        return Ok(None);
    };

    let mut sample = metadata_file(&reader, formats, &table).await?;
    if let Some(object) = &sample {
        let trial = read("read metadata", &*store, &object.key).await;
        sample = sample.filter(|_| trial.is_ok());
        trials.push(trial);
    }
    if sample.is_some() {
        let absent = store.get(ABSENT_KEY).await;
        let list = Grant::on_bucket("s3:ListBucket", root);
        trials.push(Trial::ok("see an absent key", root).unless(absent, list));
    }
    if subscription.scope == Scope::Table
        && let Some(key) = data_file(&reader, &table).await?
    {
        trials.push(read("read data", &*store, &key).await);
    }
    Ok(sample)
}

/// The body is not needed: S3 asks the object's KMS key before it answers.
async fn read(check: &'static str, store: &dyn ReadStore, key: &str) -> Trial {
    let grant = Grant::on_objects("s3:GetObject", store.location());
    Trial::ok(check, store.location().join(key)).unless(store.get(key).await, grant)
}

async fn first_table(
    root: &Reader,
    formats: &Formats,
    subscription: &Subscription,
    trials: &mut Vec<Trial>,
) -> Result<Option<Table>> {
    let terms = Terms {
        root,
        formats,
        filter: &subscription.filter()?,
        known: &BTreeMap::new(),
    };
    let mut search = Search::default();
    for _ in 0..SEARCH_STEPS {
        let found = search.step(&terms).await;
        if let Some(table) = found.tables.into_iter().min() {
            trials.push(Trial::ok("find a table", root.url(&table.path)));
            return Ok(Some(table));
        }
        if let Some(problem) = found.problems.first() {
            let grant = match problem.cause.starts_with("cannot list") {
                true => Grant::on_bucket("s3:ListBucket", &root.location()),
                false => Grant::on_objects("s3:GetObject", &root.location()),
            };
            trials.push(Trial::ok("find a table", &problem.object).because(problem, grant));
            return Ok(None);
        }
    }
    trials.push(Trial::ok("find a table", root.location()).warning(
        "none was found near the top, so no real file or KMS key was tried",
        "Check the prefix and the globs, or name one table as the source",
    ));
    Ok(None)
}

async fn metadata_file(root: &Reader, formats: &Formats, table: &Table) -> Result<Option<Object>> {
    let folder = if table.format == "paimon" {
        "schema/"
    } else {
        ".hoodie/"
    };
    let request = ListRequest::delimited(join_key(&table.path, folder));
    let objects = root.page(&request).await?.objects.into_iter();
    let metadata =
        objects.filter(|it| it.size > 0 && formats.table_of(&root.url(&it.key)).is_some());
    Ok(metadata.min_by_key(|object| object.size))
}

async fn data_file(root: &Reader, table: &Table) -> Result<Option<String>> {
    // "0" sorts after every name that starts with a dot.
    let request = ListRequest::recursive("").after("0");
    let objects = root.at(&table.path).page(&request).await?.objects;
    let largest = objects.into_iter().max_by_key(|object| object.size);
    Ok(largest.map(|object| join_key(&table.path, &object.key)))
}
