//! Which AWS profile opens a location, where source and mirror each have their own.

use std::sync::{Arc, OnceLock};

use lakemirror_engine::Location;
use lakemirror_engine::store::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Mirror,
}

/// A profile belongs to a place, whether that is read or written: a failback writes to the source.
/// Clones share the roots.
#[derive(Clone, Debug, Default)]
pub struct Profiles {
    source: Profile,
    mirror: Profile,
}

#[derive(Clone, Debug, Default)]
struct Profile {
    name: Option<String>,
    root: Arc<OnceLock<Location>>,
}

impl Profiles {
    pub fn new(source: Option<String>, mirror: Option<String>) -> Self {
        let [source, mirror] = [source, mirror].map(|name| Profile {
            name,
            root: Arc::default(),
        });
        Self { source, mirror }
    }

    pub fn name(&self, side: Side) -> Option<&str> {
        self.side(side).name.as_deref()
    }

    /// Says where a side is. The first root that is given for it stays.
    pub fn place(&self, side: Side, root: &Location) {
        self.side(side).root.get_or_init(|| root.clone());
    }

    /// For a stored subscription. A profile that was given here wins over the stored one.
    pub(crate) fn for_pair(&self, source: Access<'_>, mirror: Access<'_>) -> Self {
        let profile = |access: Access<'_>, side| Profile {
            name: (self.of(access.root, side).or(access.profile)).map(str::to_owned),
            root: Arc::new(access.root.clone().into()),
        };
        Self {
            source: profile(source, Side::Source),
            mirror: profile(mirror, Side::Mirror),
        }
    }

    pub(crate) fn differ(&self) -> bool {
        self.source.name != self.mirror.name
    }

    /// `opened_as` decides where the roots do not.
    pub(crate) fn of(&self, location: &Location, opened_as: Side) -> Option<&str> {
        let holds = |side| (self.side(side).root.get()).map(|root| root.overlaps(location));
        self.name(match (holds(Side::Source), holds(Side::Mirror)) {
            (Some(true), Some(false) | None) | (None, Some(false)) => Side::Source,
            (Some(false) | None, Some(true)) | (Some(false), None) => Side::Mirror,
            _ => opened_as,
        })
    }

    fn side(&self, side: Side) -> &Profile {
        match side {
            Side::Source => &self.source,
            Side::Mirror => &self.mirror,
        }
    }
}
