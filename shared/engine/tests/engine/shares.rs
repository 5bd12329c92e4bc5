use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use bytes::Bytes;
use lakemirror_engine::engine::LEASE_MARGIN;
use lakemirror_engine::memory::MemoryStorage;
use lakemirror_engine::store::{Download, ListRequest, Page, StoreResult};
use lakemirror_engine::work::Share;
use lakemirror_engine::{
    Budget, Condition, Depth, Engine, Location, Object, Outcome, ReadStore, Result, Storage, Store,
    StoreError, StoreErrorKind, TableState, Transfer, Work,
};

use crate::rig::Rig;
use crate::second_look::second_looks;

fn sharing() -> Rig {
    let mut rig = Rig::new();
    rig.subscription.settings.files_per_plan = NonZeroUsize::new(4).unwrap();
    rig.engine = rig.engine.clone().with_queue(rig.queue.clone());
    rig
}

async fn hand_out(rig: &Rig) -> Share {
    rig.pass(Depth::Full).await;
    let [Work::Share { share, .. }] = &rig.queue.take()[..] else {
        panic!("not one share");
    };
    share.clone()
}

/// Returns how many files it copied.
async fn copy(engine: &Engine, rig: &Rig, share: &Share, owner: &str) -> u64 {
    let budget = Budget::unlimited(owner);
    let copied = engine.copy_share(&rig.subscription, share, &budget).await;
    copied.unwrap().copied
}

#[tokio::test]
async fn a_share_whose_message_was_never_sent_is_not_awaited() {
    let rig = sharing();
    rig.queue.is_down.store(true, Ordering::Relaxed);
    assert_eq!(rig.pass(Depth::Full).await.outcome, Outcome::Failed);
    rig.queue.is_down.store(false, Ordering::Relaxed);
    rig.clock.advance(1);
    let share = hand_out(&rig).await;
    assert_eq!(copy(&rig.engine, &rig, &share, "one").await, 4);
    assert_eq!(
        rig.pass(Depth::Full).await.checkpoint.state,
        TableState::InSync
    );
}

#[tokio::test]
async fn a_share_is_void_once_the_checkpoint_that_knew_it_is_lost() {
    let rig = sharing();
    let early = hand_out(&rig).await;
    rig.engine
        .state
        .forget(&rig.subscription.mirror)
        .await
        .unwrap();
    rig.clock.advance(1);
    let late = hand_out(&rig).await;
    assert_eq!(copy(&rig.engine, &rig, &early, "one").await, 0);
    assert_eq!(copy(&rig.engine, &rig, &late, "two").await, 4);
}

#[tokio::test]
async fn the_pass_waits_until_an_unanswered_copy_cannot_land() {
    let rig = sharing();
    let share = hand_out(&rig).await;
    let mut deaf = rig.engine.clone();
    deaf.storage = Arc::new(Deaf(rig.storage.clone()));
    assert_eq!(copy(&deaf, &rig, &share, "one").await, 0);
    // A repeat of the message must not cut the wait short.
    copy(&rig.engine, &rig, &share, "two").await;
    assert!(matches!(
        rig.pass(Depth::Full).await.outcome,
        Outcome::Unfinished(_)
    ));
    assert!(!rig.mirror_has("toy/1"));
    rig.clock.advance(LEASE_MARGIN.as_secs());
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 1);
    assert!(rig.mirror_has("toy/1"));
    let record = rig.engine.state.table(&rig.subscription.mirror).await;
    assert_eq!(record.unwrap().unwrap().state(), TableState::InSync);
}

#[tokio::test]
async fn a_share_that_got_its_answers_costs_no_second_look() {
    let rig = sharing();
    let share = hand_out(&rig).await;
    assert_eq!(copy(&rig.engine, &rig, &share, "one").await, 4);
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 0);
}

/// Its mirrors answer no copy.
struct Deaf(MemoryStorage);
struct DeafStore(Arc<dyn Store>);

impl Storage for Deaf {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        self.0.source(root)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(DeafStore(self.0.open(root))))
    }
}

#[async_trait]
impl ReadStore for DeafStore {
    fn location(&self) -> &Location {
        self.0.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        self.0.list(request).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.0.head(key).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.0.get(key).await
    }
}

#[async_trait]
impl Store for DeafStore {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        self.0.put(key, bytes, condition).await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        self.0.upload(key, download).await
    }

    fn copies_from(&self, _: &Location) -> bool {
        true
    }

    async fn copy(&self, _: &Location, _: &Transfer, key: &str) -> StoreResult<()> {
        Err(StoreError::new(
            StoreErrorKind::OutcomeUnknown,
            "copy",
            key,
            "no answer",
        ))
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        self.0.delete(key, if_match).await
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        self.0.delete_many(keys).await
    }
}
