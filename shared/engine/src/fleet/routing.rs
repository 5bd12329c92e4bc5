//! Which subscriptions there are, and which of them an object concerns.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::clock::Time;
use crate::discovery::is_hidden;
use crate::engine::Engine;
use crate::format::Formats;
use crate::problem::{Problem, Result};
use crate::state::subscription::{Filter, Subscription, Table};
use crate::storage::location::Location;
use crate::work::Work;

/// The longest that a changed or deleted subscription goes unnoticed.
pub const CACHE_LIFETIME: Duration = Duration::from_secs(5);

/// What a message says.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    /// An object. Where it is unknown whether its key was encoded, it has two readings.
    Created(Vec<Location>),
    Deleted(Vec<Location>),
    Work(Work),
}

impl Trigger {
    /// `false` for data files and routine deletions, which then cost no request at all.
    pub fn may_wake(&self, formats: &Formats) -> bool {
        match self {
            Self::Created(readings) => readings.iter().any(|it| formats.table_of(it).is_some()),
            Self::Deleted(readings) => readings.iter().any(|it| formats.deletion_wakes(it)),
            Self::Work(_) => true,
        }
    }
}

pub struct Subscriptions {
    /// By id. One with a bad glob accepts every table, whose pass then reports the glob.
    all: BTreeMap<String, (Subscription, Option<Filter>)>,
    /// Why an item cannot be read. What no other subscription takes may be that one's.
    pub unreadable: Option<Problem>,
    formats: Formats,
}

/// A table that an object belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Route<'s> {
    pub subscription: &'s Subscription,
    pub table: Table,
    /// Relative to the table.
    pub key: String,
}

impl Subscriptions {
    pub fn new(all: Vec<Result<Subscription>>, formats: Formats) -> Self {
        let entry = |it: Subscription| (it.id(), (it.clone(), it.filter().ok()));
        Self {
            unreadable: all.iter().find_map(|it| it.as_ref().err().cloned()),
            all: all.into_iter().flatten().map(entry).collect(),
            formats,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Subscription> {
        self.all.values().map(|(subscription, _)| subscription)
    }

    pub fn get(&self, id: &str) -> Option<&Subscription> {
        self.all.get(id).map(|(subscription, _)| subscription)
    }

    /// The subscription, if it still exists and still takes this table.
    pub fn taking(&self, id: &str, table: &Table) -> Option<&Subscription> {
        let (subscription, filter) = self.all.get(id)?;
        let accepted = filter.as_ref().is_none_or(|it| it.accepts(&table.path));
        accepted.then_some(subscription)
    }

    /// The tables whose mirrors an event for `object` can change.
    pub fn routes(&self, object: &Location) -> Vec<Route<'_>> {
        let mut routes = self.tables_of(object);
        routes.retain(|route| {
            let format = self.formats.named(&route.table.format);
            format.is_ok_and(|format| format.concerns(&route.key, route.subscription.scope))
        });
        routes
    }

    /// The place of a table that its subscription leaves out is no mirror.
    fn is_in_a_mirror(&self, object: &Location) -> bool {
        let Some((_, table)) = self.formats.table_of(object) else {
            return false;
        };
        self.all.values().any(|(it, filter)| {
            let left_out = it.mirror.relative(&table).zip(filter.as_ref());
            it.mirror.relative(object).is_some()
                && left_out.is_none_or(|(path, filter)| filter.accepts(path))
        })
    }

    fn tables_of(&self, object: &Location) -> Vec<Route<'_>> {
        // What a mirror holds looks just like a table, and must never be mirrored in turn.
        let mirrored = self.is_in_a_mirror(object);
        let Some((name, location)) = self.formats.table_of(object).filter(|_| !mirrored) else {
            return Vec::new();
        };
        let route = |(id, (subscription, _)): (&String, &(Subscription, _))| {
            let key = location.relative(object)?;
            let table = Table {
                path: subscription.source.relative(&location)?.to_owned(),
                format: name.to_owned(),
            };
            Some(Route {
                subscription: self
                    .taking(id, &table)
                    .filter(|_| !is_hidden(&table.path))?,
                table,
                key: key.to_owned(),
            })
        };
        self.all.iter().filter_map(route).collect()
    }

    /// Whether `trigger` lies in the source or mirror of one of these, or names one.
    pub fn own(&self, trigger: &Trigger) -> bool {
        let lies_in_one = |object: &Location| {
            let mut roots = self.iter().flat_map(|it| [&it.source, &it.mirror]);
            roots.any(|root| root.relative(object).is_some())
        };
        match trigger {
            Trigger::Created(readings) | Trigger::Deleted(readings) => {
                readings.iter().any(lies_in_one)
            }
            Trigger::Work(work) => work.subscription().is_some_and(|id| self.get(id).is_some()),
        }
    }

    /// Whether acting on these subscriptions drops nothing that newer ones might want.
    fn suffice_for(&self, trigger: &Trigger) -> bool {
        match trigger {
            Trigger::Created(readings) | Trigger::Deleted(readings) => {
                // A key that the scope ignores comes with a commit, whose event is not dropped.
                readings.iter().any(|it| !self.tables_of(it).is_empty())
                    || (readings.iter())
                        .all(|it| self.formats.table_of(it).is_none() || self.is_in_a_mirror(it))
            }
            Trigger::Work(Work::Table {
                subscription,
                table,
                ..
            }) => self.taking(subscription, table).is_some(),
            Trigger::Work(Work::Share {
                subscription,
                share,
            }) => self.taking(subscription, &share.table).is_some(),
            Trigger::Work(Work::Sweep { .. } | Work::Census | Work::Catalog { .. }) => false,
        }
    }
}

/// The subscriptions as a long-lived process last read them.
#[derive(Default)]
pub struct SubscriptionCache(Mutex<Option<(Time, Arc<Subscriptions>)>>);

impl SubscriptionCache {
    /// Reads them again if they are old, or if any of `triggers` would otherwise be dropped.
    ///
    /// An event in one subscription's source or mirror may be owed to a newer one, whose first
    /// sweep is therefore repeated once every cache has expired.
    pub async fn for_triggers(
        &self,
        engine: &Engine,
        triggers: &[(usize, Trigger)],
    ) -> Result<Arc<Subscriptions>> {
        let slot = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, cached) = (engine.clock.now(), slot().clone());
        if let Some((read, cached)) = cached
            && (read..read + CACHE_LIFETIME).contains(&now)
            && triggers.iter().all(|(_, it)| cached.suffice_for(it))
        {
            return Ok(cached);
        }
        let all = Subscription::load_each(engine.state.as_ref()).await?;
        let fresh = Arc::new(Subscriptions::new(all, engine.formats.clone()));
        *slot() = Some((now, fresh.clone()));
        Ok(fresh)
    }
}
