//! Proving an erasure: which data files that were superseded or dropped by some point remain.

use std::collections::BTreeSet;

use serde::Serialize;

use super::backup::{Backup, Moment, Standing, Wanted};
use crate::clock::Time;
use crate::engine::Engine;
use crate::format::past::Fate;
use crate::mirror::marker::Marker;
use crate::problem::Result;
use crate::storage::holdings::{Held, Holdings, Place};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved::{self, fingerprint};
use crate::storage::retry::retrying;
use crate::storage::store::ReadStore;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Whereabouts {
    Source,
    Replica,
    /// In the replica of a table that the source has dropped.
    DroppedReplica,
    Kept,
    SetAside,
    /// A versioned bucket holds the bytes of an object that was deleted or overwritten.
    OldVersion,
}

/// A data file that should be gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remnant {
    /// Its key in the table.
    pub key: String,
    /// Where it is now.
    pub object: Location,
    pub size: u64,
    pub place: Whereabouts,
    /// The first moment at which an expiry takes it.
    pub expires: Option<Time>,
}

/// The data files that should be gone.
enum Obsolete {
    /// The source has no table.
    All,
    /// Those that left the replica by this moment, and those with these fingerprints of keys.
    By(Time, BTreeSet<u128>),
}

impl Obsolete {
    fn contains(&self, held: &Held) -> bool {
        match self {
            Self::All => true,
            Self::By(moment, keys) => {
                reserved::left_at(&held.object.key).is_some_and(|left| left <= *moment)
                    || keys.contains(&fingerprint(&held.key))
            }
        }
    }
}

/// The fingerprints of the keys that one side knows to have been superseded or dropped.
async fn superseded(side: &Backup, standing: Standing) -> Result<BTreeSet<u128>> {
    let (mut written, mut needed) = (BTreeSet::new(), BTreeSet::new());
    let mut hear = |key: &str, fate| {
        match fate {
            Fate::Written => written.insert(fingerprint(key)),
            Fate::Needed => needed.insert(fingerprint(key)),
        };
    };
    side.fates(standing, &mut hear).await?;
    written.retain(|key| !needed.contains(key));
    Ok(written)
}

impl Engine {
    /// Tells `hear` of each data file that was superseded or dropped by `moment`, and remains on
    /// either side. If the source has no table, that is every data file.
    pub async fn remnants(
        &self,
        (source, mirror): (&Location, &Location),
        moment: &Moment,
        hear: &mut (dyn FnMut(Remnant) + Send),
    ) -> Result<()> {
        // As a mirror, so that a folder that is gone reads as empty.
        let stores = [self.storage.mirror(source)?, self.storage.mirror(mirror)?];
        let mut sides = Vec::new();
        for store in &stores {
            let stored = Marker::read(&Reader::new(store.clone())).await?;
            let marker = stored.map(|it| it.marker);
            let generation = marker.as_ref().map_or(1, |it| it.generation);
            let holdings = Holdings::list(store.clone(), generation, self.clock.now()).await?;
            sides.push(self.read_backup(holdings, marker).await?);
        }
        let obsolete = self.obsolete(&sides[0], &sides[1], moment).await?;
        let live = [
            Whereabouts::Source,
            match obsolete {
                Obsolete::All => Whereabouts::DroppedReplica,
                Obsolete::By(..) => Whereabouts::Replica,
            },
        ];
        for ((side, store), live) in sides.iter().zip(&stores).zip(live) {
            let retention = side
                .marker
                .as_ref()
                .filter(|it| it.promoted.is_none())
                .and_then(Marker::retention);
            let mut report = |held: Held, place| {
                if self.formats.iter().all(|it| it.is_data(&held.key)) && obsolete.contains(&held) {
                    let left =
                        reserved::left_at(&held.object.key).filter(|_| place == Whereabouts::Kept);
                    hear(Remnant {
                        object: store.location().join(&held.object.key),
                        key: held.key,
                        size: held.object.size,
                        place,
                        expires: left.zip(retention).map(|(left, it)| left + it.window),
                    });
                }
            };
            for held in side.holdings.iter() {
                let held = held?;
                let place = match held.place {
                    Place::Live => live,
                    Place::Kept => Whereabouts::Kept,
                    Place::Aside | Place::Retired => Whereabouts::SetAside,
                };
                report(held, place);
            }
            each_old_version(store.as_ref(), |held| report(held, Whereabouts::OldVersion)).await?;
        }
        Ok(())
    }

    async fn obsolete(
        &self,
        source: &Backup,
        mirror: &Backup,
        moment: &Moment,
    ) -> Result<Obsolete> {
        let reader = source.holdings.reader();
        if self.formats.detect_in(&reader).await?.is_none() {
            return Ok(Obsolete::All);
        }
        // The source may have forgotten the commit, and a mirror that lags has not seen it yet.
        let wanted = Wanted::AsOf(moment.clone());
        let (first, second) = match mirror.knows(&moment.text) || !source.knows(&moment.text) {
            true => (mirror, source),
            false => (source, mirror),
        };
        let standing = first.standing(&wanted).await?;
        let then = match second.knows(&moment.text) {
            true => second.standing(&wanted).await?,
            false => second.standing_at(standing.at, usize::MAX),
        };
        let mut keys = superseded(first, standing).await?;
        keys.append(&mut superseded(second, then).await?);
        Ok(Obsolete::By(standing.at, keys))
    }
}

async fn each_old_version(store: &dyn ReadStore, mut take: impl FnMut(Held)) -> Result<()> {
    let mut token = None;
    loop {
        let page = retrying("", || store.old_versions(token.as_deref())).await?;
        (page.objects.into_iter())
            .filter_map(|it| Held::of(it, 0))
            .for_each(&mut take);
        token = page.next;
        if token.is_none() {
            return Ok(());
        }
    }
}
