use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakemirror_engine::store::{Download, ListRequest, StoreResult};
use lakemirror_engine::{
    Condition, Location, Object, ReadStore, Storage, Store, StoreError, StoreErrorKind, Time,
    Transfer,
};

use super::RACERS;

/// In byte order, where `-` and `.` come before `/`, and `0` after it.
const TREE: [&str; 10] = [
    ".hidden/x",
    "B",
    "a-1",
    "a.1/x",
    "a/1",
    "a/b/1",
    "a/b/2",
    "a/b0",
    "a0",
    "é/ü",
];

const ODD_KEYS: [&str; 4] = [
    "env=a/c++ x/f",
    "ts=10%3A00/f",
    "städte/東京 & <x>",
    "q?#'\"/.f.log.1_0-1-1",
];

/// What every store must do.
pub struct StoreSuite {
    pub storage: Arc<dyn Storage>,
    /// Empty, and in an existing bucket.
    pub root: Location,
    /// Likewise, and best in another bucket: copies come from here.
    pub other_root: Location,
    /// The most entries in a page. The suite writes a few more objects than this.
    pub page_size: usize,
}

impl StoreSuite {
    pub async fn run(&self) {
        self.run_all_but_copies().await;
        self.copies_are_pinned().await;
    }

    /// For a store that copies nothing itself, so that the engine streams.
    pub async fn run_without_copies(&self) {
        let store = self.open("copy");
        assert!(!store.copies_from(&self.other_root) && !store.copies_from(store.location()));
        self.run_all_but_copies().await;
    }

    async fn run_all_but_copies(&self) {
        self.absent_keys_are_none().await;
        self.objects_read_back().await;
        self.listings_are_in_byte_order().await;
        self.pages_join_up().await;
        self.puts_keep_their_conditions().await;
        self.one_racing_put_wins().await;
        self.uploads_are_whole_or_absent().await;
        self.deletes_leave_nothing().await;
    }

    fn open(&self, case: &str) -> Arc<dyn Store> {
        self.storage.mirror(&self.root.join(case)).unwrap()
    }

    async fn absent_keys_are_none(&self) {
        let store = self.open("absent");
        assert_eq!(store.location(), &self.root.join("absent"));
        assert!(names(&*store, ListRequest::recursive("")).await.is_empty());
        put(&*store, "folder/file", "x").await;
        for key in ["other", "folder", "folder/other", "folder/file/below"] {
            assert_eq!(store.head(key).await.unwrap(), None, "{key}");
            assert_eq!(read(&*store, key).await, None, "{key}");
            store.delete(key, None).await.unwrap();
        }
        let below_a_file = ListRequest::delimited("folder/file/");
        assert!(names(&*store, below_a_file).await.is_empty());
        assert_eq!(read(&*store, "folder/file").await.unwrap(), "x");
    }

    async fn objects_read_back(&self) {
        let store = self.open("read");
        let source = self.storage.source(store.location()).unwrap();
        for (key, content) in ODD_KEYS.into_iter().zip(["", "1", "22", "333"]) {
            let etag = put(&*store, key, content).await;
            let head = source.head(key).await.unwrap().expect(key);
            assert_eq!(identity(&head), (key, content.len() as u64, etag.as_str()));
            assert_eq!(read(&*source, key).await.unwrap(), content);

            let download = source.get(key).await.unwrap().unwrap();
            let page = source.list(&ListRequest::recursive(key)).await.unwrap();
            assert_eq!(page.objects.len(), 1, "{key}");
            for seen in [&download.object, &page.objects[0]] {
                assert_eq!(identity(seen), identity(&head));
                assert_eq!(seen.modified.timestamp(), head.modified.timestamp());
            }
        }
    }

    async fn listings_are_in_byte_order(&self) {
        let store = self.open("list");
        for key in TREE.iter().rev() {
            put(&*store, key, "x").await;
        }
        put(&*self.open("list2"), "beside the root", "x").await;
        let (recursive, delimited) = (ListRequest::recursive, ListRequest::delimited);
        let cases: [(ListRequest, &[&str]); 13] = [
            (recursive(""), &TREE),
            (recursive("a"), &TREE[2..9]),
            (recursive("a/"), &TREE[4..8]),
            (recursive("a/b"), &TREE[5..8]),
            (recursive("z/"), &[]),
            (recursive("").after("a/b/1"), &TREE[6..]),
            (recursive("").after("a.2"), &TREE[4..]),
            (recursive("a/").after("B"), &TREE[4..8]),
            (recursive("a/").after("b"), &[]),
            (
                delimited(""),
                &[".hidden/", "B", "a-1", "a.1/", "a/", "a0", "é/"],
            ),
            (delimited("a/"), &["a/1", "a/b/", "a/b0"]),
            (delimited("a/b"), &["a/b/", "a/b0"]),
            (delimited("a").after("a-1"), &["a.1/", "a/", "a0"]),
        ];
        for (request, expected) in cases {
            let listed = names(&*store, request.clone()).await;
            assert_eq!(listed, expected, "{request:?}");
        }
    }

    async fn pages_join_up(&self) {
        let store = self.open("pages");
        let keys: Vec<String> = (0..self.page_size + 4)
            .map(|n| format!("{n:05}{}", ["", "/f"][n % 2]))
            .collect();
        let writes = stream::iter(&keys).for_each_concurrent(16, async |key| {
            put(&*store, key, "").await;
        });
        writes.await;
        let first = store.list(&ListRequest::recursive("")).await.unwrap();
        assert!(first.next.is_some() && first.objects.len() <= self.page_size);
        assert_eq!(names(&*store, ListRequest::recursive("")).await, keys);
        let rest = ListRequest::recursive("").after(&keys[1]);
        assert_eq!(names(&*store, rest).await, keys[2..]);
        let top: Vec<&str> = keys.iter().map(|key| key.trim_end_matches('f')).collect();
        assert_eq!(names(&*store, ListRequest::delimited("")).await, top);

        // Cleaning deletes what it has listed, and the sweep resumes in another process.
        let listed: Vec<String> = first.objects.into_iter().map(|it| it.key).collect();
        store.delete_many(&listed).await.unwrap();
        let resumed = ListRequest {
            token: first.next,
            ..ListRequest::recursive("")
        };
        let rest = names(&*self.open("pages"), resumed).await;
        assert_eq!(rest, keys[listed.len()..]);
    }

    async fn puts_keep_their_conditions(&self) {
        let store = self.open("conditions");
        let attempt = async |content: &'static str, condition| {
            store.put("k", Bytes::from(content), &condition).await
        };
        let first = attempt("1", Condition::Absent).await.unwrap();
        let refused = attempt("x", Condition::Absent).await;
        assert_fails(refused, StoreErrorKind::ConditionFailed);
        let second = attempt("2", Condition::Matches(first.clone())).await;
        let second = second.unwrap();
        assert_ne!(first, second, "other bytes of the same size");
        let stale = attempt("x", Condition::Matches(first)).await;
        assert_fails(stale, StoreErrorKind::ConditionFailed);
        assert_eq!(read(&*store, "k").await.unwrap(), "2");

        store.delete("k", None).await.unwrap();
        let absent = attempt("x", Condition::Matches(second)).await;
        assert_fails(absent, StoreErrorKind::ConditionFailed);
        assert!(names(&*store, ListRequest::recursive("")).await.is_empty());
    }

    async fn one_racing_put_wins(&self) {
        let mut condition = Condition::Absent;
        for round in 0..10 {
            let racers = (0..RACERS).map(|racer| {
                let (store, condition) = (self.open("race"), condition.clone());
                let bytes = Bytes::from(format!("{round} {racer}"));
                tokio::spawn(async move {
                    let etag = store.put("k", bytes.clone(), &condition).await;
                    etag.map(|etag| (bytes, etag))
                })
            });
            let results = futures::future::try_join_all(racers).await.unwrap();
            let (won, lost): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
            assert_eq!(won.len(), 1, "winners of round {round}");
            for result in lost {
                assert_fails(result, StoreErrorKind::ConditionFailed);
            }
            let (bytes, etag) = won[0].clone().unwrap();
            assert_eq!(read(&*self.open("race"), "k").await, Some(bytes));
            condition = Condition::Matches(etag);
        }
    }

    async fn uploads_are_whole_or_absent(&self) {
        let store = self.open("upload");
        let download = |size, chunks: Vec<StoreResult<Bytes>>| Download {
            object: Object {
                key: "elsewhere".to_owned(),
                size,
                etag: "\"1\"".to_owned(),
                modified: Time::from_timestamp(1_700_000_000, 0).unwrap(),
            },
            body: stream::iter(chunks).boxed(),
        };
        let chunks: Vec<Bytes> = (0..3).map(|n| vec![n; 700_001].into()).collect();
        let whole = chunks.concat();
        let large = download(whole.len() as u64, chunks.into_iter().map(Ok).collect());
        store.upload("a/large", large).await.unwrap();
        store.upload("empty", download(0, vec![])).await.unwrap();

        for key in ["a/large", "b/broken"] {
            let cut = StoreError::new(StoreErrorKind::Transient, "read", "elsewhere", "reset");
            let broken = download(8, vec![Ok("half".into()), Err(cut)]);
            assert_fails(store.upload(key, broken).await, StoreErrorKind::Transient);
        }
        assert!(read(&*store, "a/large").await.unwrap() == whole);
        assert_eq!(read(&*store, "empty").await.unwrap(), "");
        let listed = names(&*store, ListRequest::delimited("")).await;
        assert_eq!(listed, ["a/", "empty"]);
    }

    async fn copies_are_pinned(&self) {
        let (store, from) = (self.open("copy"), &self.other_root);
        let origin = self.storage.mirror(from).unwrap();
        assert!(store.copies_from(from) && store.copies_from(store.location()));
        let transfer = |key: &str, size, etag: Option<&str>| Transfer {
            key: key.to_owned(),
            size,
            etag: etag.map(str::to_owned),
        };
        for (key, content) in ODD_KEYS.into_iter().zip(["", "1", "22", "333"]) {
            let etag = put(&*origin, key, content).await;
            let pinned = transfer(key, content.len() as u64, Some(&etag));
            store.copy(from, &pinned, key).await.unwrap();
            assert_eq!(read(&*store, key).await.unwrap(), content);
        }

        let stale = put(&*origin, "k", "old").await;
        put(&*origin, "k", "new").await;
        put(&*store, "to", "kept").await;
        for changed in [transfer("k", 3, Some(&stale)), transfer("gone", 3, None)] {
            let copied = store.copy(from, &changed, "to").await;
            assert_fails(copied, StoreErrorKind::OriginChanged);
        }
        assert_eq!(read(&*store, "to").await.unwrap(), "kept");

        let wrong_size = transfer("k", 1, None);
        store.copy(from, &wrong_size, "to").await.unwrap();
        let within = Transfer::from(&store.head("to").await.unwrap().unwrap());
        let copied = store.copy(store.location(), &within, "aside/to").await;
        copied.unwrap();
        put(&*origin, "k", "later").await;
        assert_eq!(read(&*store, "aside/to").await.unwrap(), "new");
    }

    async fn deletes_leave_nothing(&self) {
        let store = self.open("delete");
        let stale = put(&*store, "a/b/k", "1").await;
        let current = put(&*store, "a/b/k", "2").await;
        let refused = store.delete("a/b/k", Some(&stale)).await;
        assert_fails(refused, StoreErrorKind::ConditionFailed);
        assert_eq!(read(&*store, "a/b/k").await.unwrap(), "2");
        for _present_then_absent in 0..2 {
            store.delete("a/b/k", Some(&current)).await.unwrap();
        }

        let mut keys = ODD_KEYS.map(str::to_owned).to_vec();
        for key in keys.iter().map(String::as_str).chain(["kept"]) {
            put(&*store, key, "x").await;
        }
        keys.push("never/there".to_owned());
        store.delete_many(&keys).await.unwrap();
        assert_eq!(names(&*store, ListRequest::delimited("")).await, ["kept"]);
    }
}

fn identity(object: &Object) -> (&str, u64, &str) {
    (&object.key, object.size, &object.etag)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: StoreResult<T>, kind: StoreErrorKind) {
    let error = result.unwrap_err();
    assert_eq!(error.kind, kind, "{error}");
}

async fn put(store: &dyn Store, key: &str, content: &'static str) -> String {
    let written = store.put(key, content.into(), &Condition::Always).await;
    written.unwrap()
}

async fn read(store: &dyn ReadStore, key: &str) -> Option<Bytes> {
    let download = store.get(key).await.unwrap()?;
    let chunks: Vec<Bytes> = download.body.try_collect().await.unwrap();
    Some(chunks.concat().into())
}

/// The keys and folders of all pages.
async fn names(store: &dyn ReadStore, mut request: ListRequest) -> Vec<String> {
    let mut names = Vec::new();
    loop {
        let page = store.list(&request).await.unwrap();
        let mut listed: Vec<String> = page.objects.into_iter().map(|it| it.key).collect();
        assert!(listed.is_sorted() && page.folders.is_sorted(), "{listed:?}");
        listed.extend(page.folders);
        listed.sort();
        names.extend(listed);
        request.token = page.next;
        if request.token.is_none() {
            return names;
        }
    }
}
