//! A toy format, a clock that tests set, and one table in memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use lakemirror_engine::memory::{MemoryState, MemoryStorage};
use lakemirror_engine::plan::{Stage, Stages, StepKind};
use lakemirror_engine::store::Page;
use lakemirror_engine::verification::{Pair, Pairs};
use lakemirror_engine::{
    Budget, Clock, Context, Cursor, Depth, Engine, Format, Formats, Intent, Location, Next, Object,
    Plan, Problem, Queue, Reader, Report, Request, Result, Scope, Subscription, Table, Time,
    Transfer, Work, Write,
};

pub struct SetClock(Mutex<Time>);

impl SetClock {
    pub fn advance(&self, seconds: u64) {
        *self.0.lock().unwrap() += Duration::from_secs(seconds);
    }
}

impl Clock for SetClock {
    fn now(&self) -> Time {
        *self.0.lock().unwrap()
    }
}

type Hook = Box<dyn Fn(&str) + Send>;

/// A table is a folder `NAME/` of metadata, beside `data/`. A first copy, which may be shared,
/// takes the data; later plans copy only metadata, and a scrub's piece is one data file.
pub struct Toy {
    name: &'static str,
    /// Hears of the key in each piece that a scrub plans.
    pub on_piece: Mutex<Hook>,
}

fn lacking(pairs: &[Pair]) -> Vec<Transfer> {
    let lacking = pairs.iter().filter(|pair| pair.mirror.is_none());
    lacking
        .flat_map(|pair| &pair.source)
        .map(Transfer::from)
        .collect()
}

fn pairs(context: &Context<'_>, prefix: &str) -> Pairs {
    Pairs::new(Some(context.source), context.mirror, prefix)
}

#[async_trait]
impl Format for Toy {
    fn name(&self) -> &'static str {
        self.name
    }

    fn table_of<'k>(&self, _: &'k str) -> Option<&'k str> {
        None
    }

    async fn is_table(&self, _: &Reader, page: &Page) -> Result<bool> {
        Ok(page.folders.contains(&format!("{}/", self.name)))
    }

    async fn plan(&self, context: Context<'_>) -> Result<Plan> {
        let metadata = pairs(&context, self.name).range(usize::MAX).await?.pairs;
        if metadata.is_empty() {
            return Ok(Plan::no_table_yet(&context));
        }
        let mut plan = Plan {
            cursor: context.cursor.clone(),
            backfill: metadata.iter().all(|pair| pair.mirror.is_none()),
            ..Plan::default()
        };
        let data = pairs(&context, "data/").range(usize::MAX).await?.pairs;
        let copies = lacking(&data);
        let has_shared = plan.cursor.get::<bool>("shared").is_some();
        let waits = Next::Recheck("shares".to_owned(), Duration::from_secs(1));
        if plan.backfill && !has_shared && context.should_share(&copies) {
            plan.cursor.set("shared", true);
            return Ok(Plan {
                shared: copies,
                next: waits,
                ..plan
            });
        } else if has_shared && context.shares_pending {
            return Ok(Plan {
                next: waits,
                ..plan
            });
        } else if plan.backfill {
            plan.stages
                .together("data", copies.into_iter().map(Write::Copy));
        } else if context.intent() == Intent::AcceptLosses {
            let lost = data
                .iter()
                .chain(&metadata)
                .filter(|pair| pair.source.is_none());
            plan.stages
                .together("lost", lost.map(|pair| Write::delete(&pair.key)));
        }
        plan.stages
            .together("metadata", lacking(&metadata).into_iter().map(Write::Copy));
        Ok(plan)
    }

    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        let after: Option<String> = context.cursor.get("after");
        let range = pairs(&context, "data/")
            .after(after.as_deref())
            .range(1)
            .await?;
        for pair in &range.pairs {
            self.on_piece.lock().unwrap()(&pair.key);
            if pair.source.is_none() {
                return Err(Problem::held(&pair.key, "it is lost", "Put it back"));
            }
        }
        let mut plan = Plan {
            cursor: context.cursor.clone(),
            next: if range.end.is_some() {
                Next::More
            } else {
                Next::Done
            },
            ..Plan::default()
        };
        plan.cursor.set("after", &range.end);
        plan.stages
            .together("mend", lacking(&range.pairs).into_iter().map(Write::Copy));
        Ok(plan)
    }

    fn is_write_once(&self, key: &str) -> bool {
        key.starts_with("data/")
    }

    fn step_kind(&self, stage: &Stage) -> Option<StepKind> {
        let mends = stage.writes.iter().any(|write| write.key() == "toy/mend");
        mends.then_some(StepKind::Mend)
    }

    async fn is_unchanged(&self, _: &Reader, _: Scope, _: &Cursor) -> Result<bool> {
        Ok(true)
    }

    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>> {
        Ok(vec![mirror.objects(self.name).await?])
    }
}

#[derive(Default)]
pub struct Messages {
    sent: Mutex<Vec<Work>>,
    pub is_down: AtomicBool,
}

impl Messages {
    pub fn take(&self) -> Vec<Work> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }
}

#[async_trait]
impl Queue for Messages {
    async fn send(&self, work: Vec<Work>, _: Duration) -> Result<()> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Problem::unavailable("queue", "it is down"));
        }
        self.sent.lock().unwrap().extend(work);
        Ok(())
    }
}

pub struct Rig {
    pub engine: Engine,
    pub storage: MemoryStorage,
    pub clock: Arc<SetClock>,
    pub toy: Arc<Toy>,
    pub queue: Arc<Messages>,
    pub subscription: Subscription,
    pub table: Table,
}

impl Rig {
    /// The source is a `toy` table with one commit and the files `data/1` to `data/4`. The engine
    /// also knows the format `yoyo`.
    pub fn new() -> Self {
        let clock = Arc::new(SetClock(Mutex::new(
            Time::from_timestamp(1_800_000_000, 0).unwrap(),
        )));
        let storage = MemoryStorage::new(clock.clone());
        let [toy, yoyo] = ["toy", "yoyo"].map(|name| {
            let on_piece = Mutex::new(Box::new(|_: &str| {}) as Hook);
            Arc::new(Toy { name, on_piece })
        });
        let subscription =
            Subscription::new(Location::s3("a", ""), Location::s3("b", ""), Scope::Table);
        for key in ["toy/1", "data/1", "data/2", "data/3", "data/4"] {
            storage.insert(&subscription.source, key, key);
        }
        Self {
            engine: Engine::new(
                Arc::new(storage.clone()),
                Arc::new(MemoryState::default()),
                clock.clone(),
                Formats::new(vec![toy.clone(), yoyo]),
            ),
            storage,
            clock,
            toy,
            queue: Arc::default(),
            subscription,
            table: Table {
                path: String::new(),
                format: "toy".to_owned(),
            },
        }
    }

    pub async fn pass(&self, depth: Depth) -> Report {
        let request = Request::new(&self.subscription, &self.table, depth);
        self.engine.pass(&request, &Budget::unlimited("test")).await
    }

    /// A pass with the times of an invocation of 120 s.
    pub async fn invoke(&self, depth: Depth) -> Report {
        let now = self.engine.clock.now();
        let after = |seconds| now + Duration::from_secs(seconds);
        let budget = Budget::until(now.to_string(), after(90), after(120));
        let request = Request::new(&self.subscription, &self.table, depth);
        self.engine.pass(&request, &budget).await
    }

    pub fn mirror_has(&self, key: &str) -> bool {
        self.storage.bytes(&self.subscription.mirror, key).is_some()
    }
}
