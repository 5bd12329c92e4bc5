//! Grouping a batch's triggers into jobs: one for each table, however many messages name it.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::fleet::routing::{Route, Subscriptions, Trigger};
use crate::format::Depth;
use crate::state::subscription::{Subscription, Table};
use crate::storage::location::Location;
use crate::storage::store::ListRequest;
use crate::work::{Position, Share, Work};

pub struct Job<'s> {
    pub task: Task<'s>,
    /// The places in the batch of the messages that fail with it.
    pub messages: BTreeSet<usize>,
}

pub enum Task<'s> {
    Pass(Call<'s>),
    Share(&'s Subscription, Share),
    /// Without a position, the sweep that subscribing asks for.
    Sweep(&'s Subscription, Option<Position>),
    SweepAll,
    Census,
    Catalog(&'s Subscription, Option<(String, String)>),
}

/// A pass that one or more messages ask for.
pub struct Call<'s> {
    pub subscription: &'s Subscription,
    pub table: Table,
    pub depth: Depth,
    /// The keys that events named.
    pub hints: BTreeSet<String>,
    /// The sweep found a change that no event had announced.
    pub unannounced: bool,
    /// How many continuations led to it.
    pub hops: u32,
}

impl<'s> Task<'s> {
    /// `None` if its subscription has gone, or no longer takes its table.
    pub fn of(work: Work, subscriptions: &'s Subscriptions) -> Option<Self> {
        Some(match work {
            Work::Table {
                subscription,
                table,
                depth,
                unannounced,
                hops,
            } => Self::Pass(Call {
                subscription: subscriptions.taking(&subscription, &table)?,
                table,
                depth,
                hints: BTreeSet::new(),
                unannounced,
                hops,
            }),
            Work::Share {
                subscription,
                share,
            } => Self::Share(subscriptions.taking(&subscription, &share.table)?, share),
            Work::Sweep {
                subscription: Some(id),
                position,
            } => Self::Sweep(subscriptions.get(&id)?, position),
            Work::Sweep { .. } => Self::SweepAll,
            Work::Census => Self::Census,
            Work::Catalog {
                subscription,
                after,
            } => Self::Catalog(subscriptions.get(&subscription)?, after),
        })
    }

    /// The source that it reads, for the log.
    pub fn source(&self) -> Option<Location> {
        match self {
            Self::Pass(pass) => Some(pass.subscription.source.join(&pass.table.path)),
            Self::Share(subscription, share) => Some(subscription.source.join(&share.table.path)),
            Self::Sweep(subscription, _) | Self::Catalog(subscription, _) => {
                Some(subscription.source.clone())
            }
            Self::SweepAll | Self::Census => None,
        }
    }
}

impl<'s> From<Route<'s>> for Call<'s> {
    fn from(route: Route<'s>) -> Self {
        Self {
            subscription: route.subscription,
            table: route.table,
            depth: Depth::Event,
            hints: BTreeSet::from([route.key]),
            unannounced: false,
            hops: 0,
        }
    }
}

impl Call<'_> {
    fn merge(&mut self, other: Self) {
        self.depth = self.depth.max(other.depth);
        self.hints.extend(other.hints);
        self.unannounced |= other.unannounced;
        self.hops = self.hops.min(other.hops);
    }
}

/// Each trigger comes with its message's place in the batch. Live commits come first,
/// as only so many jobs run at once.
pub async fn group_jobs<'s>(
    engine: &Engine,
    subscriptions: &'s Subscriptions,
    triggers: Vec<(usize, Trigger)>,
) -> Vec<Job<'s>> {
    let mut jobs: Vec<Job<'s>> = Vec::new();
    let mut passes: BTreeMap<(String, Table), usize> = BTreeMap::new();
    for (message, trigger) in triggers {
        let tasks: Vec<Task<'s>> = match trigger {
            Trigger::Work(work) => Task::of(work, subscriptions).into_iter().collect(),
            Trigger::Created(readings) | Trigger::Deleted(readings) => {
                let routes = routes(engine, subscriptions, &readings).await.into_iter();
                routes.map(|route| Task::Pass(route.into())).collect()
            }
        };
        for task in tasks {
            let place = match &task {
                Task::Pass(pass) => *passes
                    .entry((pass.subscription.id(), pass.table.clone()))
                    .or_insert(jobs.len()),
                _ => jobs.len(),
            };
            match jobs.get_mut(place) {
                Some(job) => {
                    job.messages.insert(message);
                    if let (Task::Pass(earlier), Task::Pass(pass)) = (&mut job.task, task) {
                        earlier.merge(pass);
                    }
                }
                None => jobs.push(Job {
                    task,
                    messages: BTreeSet::from([message]),
                }),
            }
        }
    }
    jobs.sort_by_key(|job| !matches!(&job.task, Task::Pass(pass) if pass.depth == Depth::Event));
    jobs
}

/// Where a key's readings name different tables, only those that exist are woken.
async fn routes<'s>(
    engine: &Engine,
    subscriptions: &'s Subscriptions,
    readings: &[Location],
) -> Vec<Route<'s>> {
    let formats = &engine.formats;
    let tables: BTreeSet<_> = (readings.iter())
        .filter_map(|it| formats.table_of(it))
        .collect();
    let mut routes = Vec::new();
    for route in readings.iter().flat_map(|it| subscriptions.routes(it)) {
        if tables.len() == 1 || may_exist(engine, &route).await {
            routes.push(route);
        }
    }
    routes
}

/// A read that fails proves no absence: the pass will report it.
async fn may_exist(engine: &Engine, route: &Route<'_>) -> bool {
    let (subscription, path) = (route.subscription, &route.table.path);
    let mirror = subscription.mirror.join(path);
    let (Ok(None), Ok(source)) = (
        engine.state.table(&mirror).await,
        engine.source_reader(subscription),
    ) else {
        return true;
    };
    let (folder, everything) = (source.at(path), ListRequest::delimited(""));
    let page = folder.full_page(&everything).await;
    !page.is_ok_and(|page| page.objects.is_empty() && page.folders.is_empty())
}
