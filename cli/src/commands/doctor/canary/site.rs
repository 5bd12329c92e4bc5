//! The scratch prefix and its mirrors: making sure that they are free, and emptying them again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lakemirror_engine::fleet::Subscriptions;
use lakemirror_engine::state::Controls;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Engine, Location, Problem, Reader, Result, Scope, Subscription};

use crate::clock::now;

pub const PROPERTIES: &str = ".hoodie/hoodie.properties";
const POLL: Duration = Duration::from_millis(250);

pub struct Site {
    pub source: Location,
    /// One for each subscription that takes a table there.
    pub mirrors: Vec<Mirror>,
}

pub struct Mirror {
    pub location: Location,
    pub scope: Scope,
    pub subscription: String,
}

impl Site {
    /// Refuses a place that holds anything, or lies in a table, so that nobody's files are touched.
    pub async fn find(engine: &Engine, source: Location) -> Result<Self> {
        let stored = Subscription::load_each(engine.state.as_ref()).await?;
        let subscriptions = Subscriptions::new(stored, engine.formats.clone());
        let mut mirrors = Vec::new();
        for route in subscriptions.routes(&source.join(PROPERTIES)) {
            let (subscription, path) = (route.subscription, route.table.path.as_str());
            if subscription.source.join(path) != source {
                continue;
            }
            if path.is_empty() {
                return Err(unfit(&source, "it is a subscription's whole source"));
            }
            let own = Subscription {
                role: None,
                ..subscription.clone()
            };
            let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            for above in std::iter::once("").chain(folders) {
                if engine.detect(&own, above).await?.is_some() {
                    let cause = format!("it lies in the table {}", own.source.join(above));
                    return Err(unfit(&source, cause));
                }
            }
            mirrors.push(Mirror {
                location: subscription.mirror.join(path),
                scope: subscription.scope,
                subscription: subscription.id(),
            });
        }
        if mirrors.is_empty() {
            let remedy = "Give the stack's --state, and a prefix under a subscription's source that its globs take";
            return Err(Problem::invalid(
                source,
                "no subscription mirrors it",
                remedy,
            ));
        }
        let site = Self { source, mirrors };
        for location in site.locations() {
            if !is_empty(engine, location).await? {
                return Err(unfit(location, "it is not empty"));
            }
        }
        for mirror in &site.mirrors {
            let record = engine.state.table(&mirror.location).await?;
            if record.is_some_and(|it| it.checkpoint.source.is_some() || it.controls.paused) {
                return Err(unfit(&mirror.location, "the state knows a table there"));
            }
        }
        Ok(site)
    }

    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        std::iter::once(&self.source).chain(self.mirrors.iter().map(|it| &it.location))
    }

    /// The tables are paused meanwhile, or the source's removal would hold them and raise an alarm.
    /// `lag` is how long the events of that removal may take, and `wait` how long a pass may.
    pub async fn clear(
        &self,
        engine: &Engine,
        written: &BTreeSet<&str>,
        lag: Duration,
        wait: Duration,
    ) -> Result<()> {
        let paused = Controls {
            paused: true,
            ..Controls::default()
        };
        for Mirror { location, .. } in &self.mirrors {
            engine.state.set_controls(location, &paused).await?;
            await_last_pass(engine, location, wait).await?;
        }
        delete(engine, &self.source, |key| written.contains(key)).await?;
        for Mirror { location, .. } in &self.mirrors {
            delete(engine, location, |_| true).await?;
        }
        tokio::time::sleep(lag).await;
        for Mirror { location, .. } in &self.mirrors {
            await_last_pass(engine, location, wait).await?;
            engine.state.forget(location).await?;
        }
        Ok(())
    }
}

fn unfit(location: &Location, cause: impl std::fmt::Display) -> Problem {
    Problem::refused(location, cause, "Name a new prefix outside every table")
}

async fn is_empty(engine: &Engine, location: &Location) -> Result<bool> {
    let folder = Reader::new(engine.storage.mirror(location)?);
    let page = folder.full_page(&ListRequest::recursive("")).await?;
    Ok(page.objects.is_empty())
}

/// It asks the store itself, as a reader leaves out folder markers.
async fn delete(
    engine: &Engine,
    location: &Location,
    is_ours: impl Fn(&str) -> bool,
) -> Result<()> {
    let (store, mut request) = (engine.storage.mirror(location)?, ListRequest::recursive(""));
    loop {
        let page = store.list(&request).await?;
        let keys = page.objects.into_iter().map(|object| object.key);
        let keys: Vec<String> = keys.filter(|key| is_ours(key)).collect();
        store.delete_many(&keys).await?;
        request.token = page.next;
        if request.token.is_none() {
            return Ok(());
        }
    }
}

async fn await_last_pass(engine: &Engine, mirror: &Location, wait: Duration) -> Result<()> {
    let began = Instant::now();
    loop {
        let lease = engine.state.table(mirror).await?.and_then(|it| it.lease);
        let Some(lease) = lease.filter(|lease| lease.is_live(now())) else {
            return Ok(());
        };
        if began.elapsed() >= wait {
            let cause = format!("its lease is held by {}", lease.owner);
            return Err(Problem::unavailable(mirror, cause));
        }
        tokio::time::sleep(POLL).await;
    }
}
