//! Against a running S3, DynamoDB and SQS.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use lakemirror_aws::{Aws, DynamoState, PartSizes, S3Storage, SqsQueue};
use lakemirror_engine::state::Controls;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{
    Clock, Condition, Location, ProblemKind, Queue, StateStore, Storage, Store, StoreError,
    StoreErrorKind, SystemClock, Transfer, Work,
};
use lakemirror_test_support::conformance::{StoreSuite, check_state};

const PART: u64 = 5 << 20;

fn aws() -> Aws {
    Aws::at(&crate::endpoint())
}

fn unique(name: &str) -> String {
    format!("{name}-{}", SystemClock.now().timestamp_micros())
}

async fn bucket(storage: &S3Storage, name: &str) -> Location {
    let name = unique(name);
    let request = storage.client(&name).await.create_bucket().bucket(&name);
    request.send().await.unwrap();
    Location::s3(&name, "")
}

async fn state(aws: &Aws, name: &str) -> DynamoState {
    let name = unique(name);
    let state = DynamoState::new(aws, &name);
    let mut request = state.client().await.create_table().table_name(name);
    for (key, kind) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
        let schema = KeySchemaElement::builder().attribute_name(key);
        let definition = AttributeDefinition::builder().attribute_name(key);
        let definition = definition.attribute_type(ScalarAttributeType::S);
        request = request
            .key_schema(schema.key_type(kind).build().unwrap())
            .attribute_definitions(definition.build().unwrap());
    }
    let request = request.billing_mode(BillingMode::PayPerRequest);
    request.send().await.unwrap();
    state
}

async fn read(store: &dyn Store, key: &str) -> Vec<u8> {
    let body = store.get(key).await.unwrap().unwrap().body;
    body.try_collect::<Vec<_>>().await.unwrap().concat()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the emulator"]
async fn s3_conforms() {
    let aws = aws();
    let storage = S3Storage::new(&aws);
    let suite = StoreSuite {
        root: bucket(&storage, "root").await.join("a+ prefix"),
        other_root: bucket(&storage, "other").await,
        storage: Arc::new(storage),
        page_size: 1000,
    };
    suite.run().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the emulator"]
async fn dynamodb_conforms() {
    let aws = aws();
    check_state(Arc::new(state(&aws, "conforms").await)).await;
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_missing_bucket_is_never_an_absent_key() {
    let aws = aws();
    let storage = S3Storage::new(&aws);
    let missing = Location::s3("no-such-bucket", "t");
    let store = storage.mirror(&missing).unwrap();
    let mirror = storage.mirror(&bucket(&storage, "there").await).unwrap();
    let from = Transfer {
        key: "k".to_owned(),
        size: 1,
        etag: None,
    };
    for error in [
        store.head("k").await.err(),
        store.get("k").await.err(),
        store.list(&ListRequest::delimited("")).await.err(),
        store.delete("k", None).await.err(),
        mirror.copy(&missing, &from, "k").await.err(),
    ] {
        let kind = error.as_ref().map(|error| error.kind);
        assert_eq!(kind, Some(StoreErrorKind::MissingRoot), "{error:?}");
    }
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn odd_keys_are_listed_copied_and_deleted() {
    let aws = aws();
    let storage = S3Storage::new(&aws);
    let root = bucket(&storage, "odd").await.join("p+ %41");
    let store = storage.mirror(&root).unwrap();
    let keys = ["a\u{1}b", "c+ d%3A", "e&<é>?#"].map(str::to_owned);
    for key in &keys {
        let written = store.put(key, "x".into(), &Condition::Always).await;
        written.unwrap();
    }
    let everything = ListRequest::recursive("");
    let listed = store.list(&everything).await.unwrap().objects;
    assert!(listed.iter().map(|object| &object.key).eq(&keys));
    for object in &listed {
        store.copy(&root, &object.into(), "copy").await.unwrap();
    }
    store.delete_many(&keys).await.unwrap();
    assert_eq!(store.list(&everything).await.unwrap().objects.len(), 1);
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn large_objects_go_in_parts_and_a_failure_leaves_none() {
    let aws = aws();
    let storage = S3Storage::new(&aws).with_part_sizes(PartSizes {
        largest_single_copy: PART,
        copy_part: PART,
        upload_part: PART,
    });
    let root = bucket(&storage, "parts").await;
    let store = storage.mirror(&root).unwrap();
    let pattern: Vec<u8> = (0..251).collect();
    let content = Bytes::from(pattern.repeat(2 * PART as usize / 251 + 9));
    let written = store.put("a%3A+", content.clone(), &Condition::Always);
    written.await.unwrap();
    let download = async || store.get("a%3A+").await.unwrap().unwrap();
    let from = Transfer::from(&download().await.object);

    store.copy(&root, &from, "copied").await.unwrap();
    store.upload("uploaded", download().await).await.unwrap();
    for key in ["copied", "uploaded"] {
        assert!(read(&*store, key).await == content, "{key}");
        let etag = store.head(key).await.unwrap().unwrap().etag;
        assert!(etag.ends_with("-3\""), "{key} has three parts: {etag}");
    }

    let stale = Transfer {
        etag: Some("\"0\"".to_owned()),
        ..from
    };
    let refused = store.copy(&root, &stale, "failed").await.unwrap_err();
    assert_eq!(refused.kind, StoreErrorKind::OriginChanged);
    let mut broken = download().await;
    let reset = StoreError::new(StoreErrorKind::Transient, "read", "source", "reset");
    broken.body = futures::stream::iter([Ok(content), Err(reset.clone())]).boxed();
    assert_eq!(store.upload("failed", broken).await, Err(reset));
    assert_eq!(store.head("failed").await.unwrap(), None);
    let name = root.bucket().unwrap();
    let uploads = storage.client(name).await.list_multipart_uploads();
    assert_eq!(uploads.bucket(name).send().await.unwrap().uploads(), []);
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_mirror_longer_than_a_sort_key_has_its_record() {
    let aws = aws();
    let state = state(&aws, "long").await;
    let mirror = Location::s3("bucket", &"é".repeat(510));
    let controls = Controls::default();
    state.set_controls(&mirror, &controls).await.unwrap();
    assert_eq!(state.tables().await.unwrap()[0].mirror, mirror);
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_missing_table_or_queue_is_named() {
    let aws = aws();
    let state = DynamoState::new(&aws, "absent");
    let url = format!("{}/000000000000/absent", crate::endpoint());
    let queue = SqsQueue::new(&aws, &url);
    let sent = queue.send(vec![Work::Census], Duration::ZERO).await;
    for problem in [state.tables().await.unwrap_err(), sent.unwrap_err()] {
        assert_eq!(problem.kind, ProblemKind::Invalid, "{problem}");
        assert!(problem.object.ends_with("/absent"), "{problem}");
    }
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn work_is_sent_in_batches_that_sqs_takes() {
    let aws = aws();
    let sqs = SqsQueue::new(&aws, "").client().await.clone();
    let created = sqs.create_queue().queue_name(unique("work")).send().await;
    let url = created.unwrap().queue_url.unwrap();
    let sweep = |n: usize| Work::sweep(Some("x".repeat(if n < 12 { 110_000 + n } else { n })));
    let queue = SqsQueue::new(&aws, &url);
    let sent = queue.send((0..35).map(sweep).collect(), Duration::ZERO);
    sent.await.unwrap();
    let mut received = BTreeSet::new();
    while received.len() < 35 {
        let request = sqs.receive_message().queue_url(&url);
        let batch = request.max_number_of_messages(10).send().await.unwrap();
        assert!(!batch.messages().is_empty(), "{} came", received.len());
        let bodies = batch.messages().iter().filter_map(|it| it.body.clone());
        received.extend(bodies);
    }
    let json = |n| serde_json::json!(sweep(n)).to_string();
    assert!(received == (0..35).map(json).collect());
}
