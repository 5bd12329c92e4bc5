//! An estimate of the S3 requests that plans make, and of their price.

use lakemirror_engine::location::Service;
use lakemirror_engine::store::DELETE_BATCH;
use lakemirror_engine::{Plan, Subscription, Write};
use serde::Serialize;

/// S3 Standard in us-east-1, in dollars for a million requests. Deletes are free.
const PUT_COPY_LIST_PRICE: f64 = 5.0;
const GET_PRICE: f64 = 0.4;
/// What a plan takes on each side to observe it, before any paging.
const LISTS_PER_PLAN: u64 = 2;
const GETS_PER_PLAN: u64 = 3;
const KEYS_PER_PAGE: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requests {
    /// Copies too.
    pub put: u64,
    pub list: u64,
    pub get: u64,
    pub delete: u64,
}

impl Requests {
    /// Only `s3://` is priced. A multipart copy counts as one request.
    pub fn add(&mut self, subscription: &Subscription, plan: &Plan) {
        let source = u64::from(*subscription.source.service() == Service::S3);
        let mirror = u64::from(*subscription.mirror.service() == Service::S3);
        let mut copies = 0;
        for stage in plan.stages.iter().chain(&plan.redo) {
            let mut deletes: usize = 0;
            for write in &stage.writes {
                match write {
                    Write::Delete { .. } | Write::RunDeferred { .. } => deletes += 1,
                    Write::Copy(_) | Write::Stage(_) => copies += 1,
                    _ => self.put += mirror,
                }
            }
            self.delete += mirror * deletes.div_ceil(DELETE_BATCH) as u64;
        }
        self.put += mirror * copies;
        self.get += source * copies + (source + mirror) * GETS_PER_PLAN;
        self.list += source * (copies / KEYS_PER_PAGE) + (source + mirror) * LISTS_PER_PLAN;
    }

    pub fn total(&self) -> u64 {
        self.put + self.list + self.get + self.delete
    }

    pub fn dollars(&self) -> f64 {
        ((self.put + self.list) as f64 * PUT_COPY_LIST_PRICE + self.get as f64 * GET_PRICE) / 1e6
    }
}

#[test]
fn only_the_sides_on_s3_are_priced() {
    use lakemirror_engine::plan::Stages;
    use lakemirror_engine::{Location, Scope, Transfer};

    let copy = Write::Copy(Transfer {
        key: "k".to_owned(),
        size: 1,
        etag: None,
    });
    let mut plan = Plan::default();
    plan.stages.together("copies", vec![copy; 100_000]);
    let cents = |source, mirror| {
        let [source, mirror] = [source, mirror].map(|it| Location::parse(it).unwrap());
        let mut requests = Requests::default();
        requests.add(&Subscription::new(source, mirror, Scope::Table), &plan);
        (requests.dollars() * 100.0).round()
    };
    assert_eq!(cents("s3://a", "s3://b"), 54.0);
    assert_eq!(cents("/a", "s3://b"), 50.0);
    assert_eq!(cents("s3://a", "/b"), 4.0);
    assert_eq!(cents("/a", "/b"), 0.0);
}
