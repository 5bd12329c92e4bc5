//! Which subscriptions there are, and which of them an object concerns.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{
    Engine, Formats, Location, Problem, Result, Subscription, Table, Time, Work,
};

use crate::event::Content;

/// The longest that a changed or deleted subscription goes unnoticed.
pub const CACHE_LIFETIME: Duration = Duration::from_secs(5);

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

    fn tables_of(&self, object: &Location) -> Vec<Route<'_>> {
        // What a mirror holds looks just like a table, and must never be mirrored in turn.
        let mirrored = self.iter().any(|it| it.mirror.relative(object).is_some());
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

    /// Whether `content` lies in the source or mirror of one of these, or names one.
    pub fn own(&self, content: &Content) -> bool {
        let lies_in_one = |object: &Location| {
            let mut roots = self.iter().flat_map(|it| [&it.source, &it.mirror]);
            roots.any(|root| root.relative(object).is_some())
        };
        match content {
            Content::Created(readings) | Content::Deleted(readings) => {
                readings.iter().any(lies_in_one)
            }
            Content::Work(work) => work.subscription().is_some_and(|id| self.get(id).is_some()),
        }
    }

    /// Whether acting on these subscriptions drops nothing that newer ones might want.
    fn suffice_for(&self, content: &Content) -> bool {
        match content {
            Content::Created(readings) | Content::Deleted(readings) => {
                // A key that the scope ignores comes with a commit, whose event is not dropped.
                readings.iter().any(|it| !self.tables_of(it).is_empty())
                    || (readings.iter()).all(|it| self.formats.table_of(it).is_none())
            }
            Content::Work(Work::Table {
                subscription,
                table,
                ..
            }) => self.taking(subscription, table).is_some(),
            Content::Work(Work::Share {
                subscription,
                share,
            }) => self.taking(subscription, &share.table).is_some(),
            Content::Work(Work::Sweep { .. } | Work::Census) => false,
        }
    }
}

/// A search skips these folders too: they hold trash and writers' scratch space.
fn is_hidden(path: &str) -> bool {
    path.split('/')
        .any(|name| name.starts_with('.') || name == "_temporary")
}

#[derive(Default)]
pub struct Cache(Mutex<Option<(Time, Arc<Subscriptions>)>>);

impl Cache {
    /// Reads them again if they are old, or if any of `contents` would otherwise be dropped.
    ///
    /// An event that one subscription takes may also be owed to a newer one of the same source;
    /// that one's first sweep is therefore repeated once every cache has expired.
    pub async fn for_contents(
        &self,
        engine: &Engine,
        contents: &[(usize, Content)],
    ) -> Result<Arc<Subscriptions>> {
        let slot = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, cached) = (engine.clock.now(), slot().clone());
        if let Some((read, cached)) = cached
            && (read..read + CACHE_LIFETIME).contains(&now)
            && contents.iter().all(|(_, it)| cached.suffice_for(it))
        {
            return Ok(cached);
        }
        let all = Subscription::load_each(engine.state.as_ref()).await?;
        let fresh = Arc::new(Subscriptions::new(all, engine.formats.clone()));
        *slot() = Some((now, fresh.clone()));
        Ok(fresh)
    }
}

#[cfg(test)]
mod tests {
    use lakemirror_engine::Scope;

    use super::*;

    const COMMIT: &str = ".hoodie/timeline/20260301100000001_20260301100000002.commit";

    /// The mirror of each table that an event for `object` wakes.
    fn woken(object: &str) -> Vec<String> {
        let subscription = |source, mirror, scope| {
            let place = |text| Location::parse(text).unwrap();
            Subscription::new(place(source), place(mirror), scope)
        };
        let mut lake = subscription("s3://a/lake", "s3://a/audit", Scope::Timeline);
        lake.exclude = vec!["tmp_*".to_owned()];
        let all = vec![
            lake,
            subscription("s3://a/lake/orders", "s3://c/orders", Scope::Table),
            subscription("s3://root", "s3://c/root", Scope::Timeline),
            // Subscribing refuses this one, but anything can be put into the state table.
            subscription("s3://a/audit", "s3://c/again", Scope::Timeline),
        ];
        let subscriptions = Subscriptions::new(
            all.into_iter().map(Ok).collect(),
            crate::function::formats(),
        );
        let routes = subscriptions.routes(&Location::parse(object).unwrap());
        let mirror = |it: &Route| it.subscription.mirror.join(&it.table.path).to_string();
        let mut mirrors: Vec<String> = routes.iter().map(mirror).collect();
        mirrors.sort();
        mirrors
    }

    #[test]
    fn every_subscription_of_a_table_is_woken() {
        let orders = woken(&format!("s3://a/lake/orders/{COMMIT}"));
        assert_eq!(orders, ["s3://a/audit/orders", "s3://c/orders"]);
        assert_eq!(woken(&format!("s3://root/{COMMIT}")), ["s3://c/root"]);
        let index = woken(&format!("s3://a/lake/orders/.hoodie/metadata/{COMMIT}"));
        assert_eq!(index, ["s3://c/orders"]);
    }

    #[test]
    fn mirrors_strangers_and_excluded_tables_wake_nothing() {
        for table in [
            "a/audit/orders",
            "a/lake2/orders",
            "b/lake/orders",
            "a/lake/tmp_orders",
            "a/lake/.Trash/orders",
        ] {
            assert_eq!(woken(&format!("s3://{table}/{COMMIT}")), [""; 0], "{table}");
        }
    }
}
