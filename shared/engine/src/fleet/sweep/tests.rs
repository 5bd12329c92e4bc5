use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::*;
use crate::memory::{MemoryState, MemoryStorage};
use crate::storage::store::{Object, Page};
use crate::{Context, Cursor, Format, Formats, Location, Plan, Request, Scope, SystemClock};

/// A table is a folder with a file `table`, and has changed once it has a file `change`.
struct Toy;

#[async_trait]
impl Format for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn table_of<'k>(&self, _: &'k str) -> Option<&'k str> {
        None
    }

    async fn is_table(&self, _: &Reader, page: &Page) -> Result<bool> {
        Ok(page.objects.iter().any(|object| object.key == "table"))
    }

    async fn plan(&self, _: Context<'_>) -> Result<Plan> {
        Ok(Plan::default())
    }

    async fn is_unchanged(&self, source: &Reader, _: Scope, _: &Cursor) -> Result<bool> {
        Ok(source.head("change").await?.is_none())
    }

    async fn metadata_objects(&self, _: &Reader) -> Result<Vec<Vec<Object>>> {
        Ok(Vec::new())
    }
}

#[derive(Default)]
struct Messages(Mutex<Vec<String>>);

#[async_trait]
impl Queue for Messages {
    async fn send(&self, work: Vec<Work>, _: Duration) -> Result<()> {
        let json = work.iter().map(|work| serde_json::json!(work).to_string());
        self.0.lock().unwrap().extend(json);
        Ok(())
    }
}

#[tokio::test]
async fn a_sweep_with_no_time_ends_in_small_messages_and_wakes_each_table_once() {
    let storage = MemoryStorage::new(Arc::new(SystemClock));
    let engine = Engine::new(
        Arc::new(storage.clone()),
        Arc::new(MemoryState::default()),
        Arc::new(SystemClock),
        Formats::new(vec![Arc::new(Toy)]),
    );
    let (source, mirror) = (Location::s3("a", ""), Location::s3("b", ""));
    let subscription = Subscription::new(source.clone(), mirror, Scope::Timeline);
    let mut expected = Vec::new();
    for n in 0..1500 {
        let (path, format) = (format!("{}/{n:0200}", n % 7 / 6), "toy".to_owned());
        let (table, known) = (Table { path, format }, n < 100);
        storage.insert(&source.join(&table.path), "table", "");
        if known {
            let request = Request::new(&subscription, &table, Depth::Full);
            engine.pass(&request, &Budget::unlimited("test")).await;
        }
        if !known || n % 3 == 0 {
            storage.insert(&source.join(&table.path), "change", "");
            expected.push((table.path, known));
        }
    }

    let (queue, spent) = (Messages::default(), Budget::unlimited("test"));
    spent.stop.store(true, Ordering::Relaxed);
    let started = engine.clock.now();
    let (mut positions, mut woken) = (vec![Position::start(started)], Vec::new());
    let mut checked = 0;
    while let Some(position) = positions.pop() {
        let report = engine.sweep(&subscription, position, &queue, &spent).await;
        let report = report.unwrap();
        assert!(report.checked <= TABLES_PER_STEP);
        checked += report.checked;
        let swept = Swept::load_all(engine.state.as_ref()).await.unwrap();
        let recorded = swept.get(&subscription.id()).map(|swept| swept.started);
        assert_eq!(recorded, (checked == 100).then_some(started));
        for message in queue.0.lock().unwrap().drain(..) {
            assert!(message.len() < 64 << 10, "{} bytes", message.len());
            match serde_json::from_str(&message).unwrap() {
                Work::Sweep { position, .. } => positions.push(position.unwrap()),
                Work::Table {
                    table, unannounced, ..
                } => woken.push((table.path, unannounced)),
                other => panic!("{other:?}"),
            }
        }
    }
    woken.sort();
    expected.sort();
    assert!(woken == expected, "{} of {}", woken.len(), expected.len());
}

#[tokio::test]
async fn a_sweep_in_many_messages_records_what_it_skips_and_forgets_what_has_gone() {
    let storage = MemoryStorage::new(Arc::new(SystemClock)).with_page_size(100);
    let engine = Engine::new(
        Arc::new(storage.clone()),
        Arc::new(MemoryState::default()),
        Arc::new(SystemClock),
        Formats::new(vec![Arc::new(Toy)]),
    );
    let source = Location::s3("a", "");
    let subscription = Subscription::new(source.clone(), Location::s3("b", ""), Scope::Timeline);
    let (queue, spent) = (Messages::default(), Budget::unlimited("test"));
    spent.stop.store(true, Ordering::Relaxed);
    // With the fewest records that there were between two messages.
    let sweep = async |day: u64| {
        let started = Time::UNIX_EPOCH + Duration::from_secs(day * 86_400);
        let (mut positions, mut fewest) = (vec![Position::start(started)], usize::MAX);
        let mut records = Vec::new();
        while let Some(position) = positions.pop() {
            let report = engine.sweep(&subscription, position, &queue, &spent).await;
            assert_eq!(report.unwrap().problems, []);
            records = (SkippedRecord::load_all(engine.state.as_ref()).await).unwrap();
            fewest = fewest.min(records.len());
            for message in queue.0.lock().unwrap().drain(..) {
                if let Work::Sweep { position, .. } = serde_json::from_str(&message).unwrap() {
                    positions.extend(position);
                }
            }
        }
        let name = |it: SkippedRecord| format!("{} {}", it.skipped.path, it.skipped.kind);
        (Vec::from_iter(records.into_iter().map(name)), fewest)
    };
    let files = |n: usize| match n % 10 {
        0 => (format!("t{n:03}/_delta_log/0.json"), "delta"),
        1 => (format!("t{n:03}/day=1/a.parquet"), "parquet"),
        _ => (format!("t{n:03}/notes.txt"), ""),
    };
    let names = |keeps: fn(&usize) -> bool| {
        let skipped = (0..700).filter(|n| n % 10 < 2).filter(keeps);
        Vec::from_iter(skipped.map(|n| format!("t{n:03} {}", files(n).1)))
    };
    (0..700).for_each(|n| storage.insert(&source, &files(n).0, ""));
    storage.insert(&source, "u/table", "");
    let (path, format) = ("u".to_owned(), "toy".to_owned());
    let table = Table { path, format };
    let request = Request::new(&subscription, &table, Depth::Full);
    engine.pass(&request, &Budget::unlimited("test")).await;
    assert_eq!(sweep(0).await.0, names(|_| true));

    for n in (0..700).filter(|n| n % 10 < 2 && n % 3 == 0) {
        storage.remove(&source, &files(n).0);
    }
    storage.insert(&source, "u/_delta_log/0.json", "");
    let mut left = names(|n| n % 3 != 0);
    assert_eq!(sweep(0).await, (left.clone(), left.len()));
    left.push("u delta".to_owned());
    assert_eq!(sweep(1).await.0, left, "the next day");
    assert_eq!(sweep(1).await, (left.clone(), left.len()));
}
