//! Against Azurite, which `tests/stores/servers.py` starts.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakemirror_blobs::BlobStorage;
use lakemirror_engine::store::{Download, ListRequest};
use lakemirror_engine::{
    Clock, Condition, Location, Object, Storage, StoreError, StoreErrorKind, SystemClock,
};
use lakemirror_test_support::conformance::StoreSuite;

fn storage() -> BlobStorage {
    let connection = std::env::var("LAKEMIRROR_TEST_AZURITE").expect("LAKEMIRROR_TEST_AZURITE");
    assert!(
        connection.contains("BlobEndpoint=http://127.0.0.1:") && connection.contains("AccountKey=")
    );
    BlobStorage::from_variables(&[("AZURE_STORAGE_CONNECTION_STRING", &connection)])
}

fn root(container: &str, name: &str) -> Location {
    let now = SystemClock.now().timestamp_micros();
    Location::parse(&format!("az://{container}@lake/{name} {now}")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Azurite"]
async fn azure_conforms() {
    let suite = StoreSuite {
        storage: Arc::new(storage()),
        root: root("suite", "a+ prefix"),
        other_root: root("suite", "other"),
        page_size: 1000,
    };
    suite.run_without_copies().await;
}

#[tokio::test]
#[ignore = "needs Azurite"]
async fn azure_keeps_folder_markers_and_odd_names_apart() {
    let store = storage().mirror(&root("suite", "odd")).unwrap();
    let keys = [" a ", "d/", "d//f", "x&y"];
    for key in keys {
        store.put(key, "".into(), &Condition::Absent).await.unwrap();
    }
    let page = store.list(&ListRequest::recursive("")).await.unwrap();
    assert_eq!(Vec::from_iter(page.objects.iter().map(|it| &it.key)), keys);
    for key in ["a\\b", "a/../b"] {
        let refused = store.put(key, "".into(), &Condition::Always).await;
        assert_eq!(refused.unwrap_err().kind, StoreErrorKind::Other);
    }
}

#[tokio::test]
#[ignore = "needs Azurite"]
async fn azure_shows_an_upload_in_blocks_whole_or_not_at_all() {
    let store = storage().mirror(&root("suite", "blocks")).unwrap();
    let chunks: Vec<Bytes> = (0..6).map(|n| vec![n; 3_000_001].into()).collect();
    let download = |end: Option<StoreError>| Download {
        object: Object {
            key: "k".to_owned(),
            size: 6 * 3_000_001,
            etag: "1".to_owned(),
            modified: SystemClock.now(),
        },
        body: stream::iter(chunks.clone().into_iter().map(Ok).chain(end.map(Err))).boxed(),
    };
    let cut = StoreError::new(StoreErrorKind::Transient, "read", "k", "reset");
    assert_eq!(
        store.upload("k", download(Some(cut.clone()))).await,
        Err(cut)
    );
    assert_eq!(store.head("k").await, Ok(None));

    store.upload("k", download(None)).await.unwrap();
    let body = store.get("k").await.unwrap().unwrap().body;
    assert!(body.try_collect::<Vec<_>>().await.unwrap().concat() == chunks.concat());
}

#[tokio::test]
#[ignore = "needs Azurite"]
async fn azure_tells_a_missing_container_from_a_missing_key() {
    let store = storage().source(&root("missing", "t")).unwrap();
    let listed = store.list(&ListRequest::delimited("")).await;
    assert_eq!(listed.unwrap_err().kind, StoreErrorKind::MissingRoot);
    let read = store.head("k").await;
    assert_eq!(read.unwrap_err().kind, StoreErrorKind::MissingRoot);
}
