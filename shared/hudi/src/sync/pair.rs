//! A source and its mirror, as one observation saw them.

use lakemirror_engine::{Depth, Fetched, Reader};

use super::Seen;
use crate::layout::Layout;
use crate::listing::Listed;
use crate::properties::{Properties, PropertiesFile};
use crate::timeline::Timeline;

pub(crate) struct Pair {
    pub source: Source,
    pub mirror: Mirror,
    pub depth: Depth,
    pub seen: Seen,
}

pub(crate) struct Source {
    pub reader: Reader,
    pub file: PropertiesFile,
    pub listed: Listed,
    pub version_file: Option<Fetched>,
    /// Completions were too new to be trusted, and are left for the next plan.
    pub cut: Timeline,
}

pub(crate) struct Mirror {
    pub reader: Reader,
    pub file: Option<Fetched>,
    /// `None` also if they are damaged.
    pub properties: Option<Properties>,
    /// In the source's layout, with any instants left in another.
    pub listed: Listed,
    pub version_file: Option<Fetched>,
}

impl Source {
    pub fn properties(&self) -> &Properties {
        &self.file.properties
    }

    pub fn layout(&self) -> &Layout {
        &self.file.properties.layout
    }

    pub fn timeline(&self) -> &Timeline {
        &self.listed.timeline
    }

    pub fn version(&self) -> u64 {
        self.listed.live_version(self.version_file.as_ref())
    }
}

impl Mirror {
    pub fn timeline(&self) -> &Timeline {
        &self.listed.timeline
    }

    pub fn version(&self) -> u64 {
        self.listed.live_version(self.version_file.as_ref())
    }

    /// Engines take it for a table.
    pub fn is_live(&self) -> bool {
        self.properties.is_some()
    }
}

impl Pair {
    /// The mirror's properties point to another timeline folder than the source's.
    pub fn switches_layout(&self) -> bool {
        self.mirror
            .properties
            .as_ref()
            .is_some_and(|own| own.layout != *self.source.layout())
    }

    /// The mirror shows no completed instant, so nothing tells whether its properties are those of
    /// an earlier table at this path.
    pub fn may_be_another_empty_table(&self) -> bool {
        let own = self.mirror.file.as_ref();
        self.mirror.timeline().completed().next().is_none()
            && own.is_some_and(|own| own.bytes != self.source.file.fetched.bytes)
    }

    /// The source has the very file that the mirror copied. Re-creating a table writes another.
    pub fn keeps_its_properties(&self) -> bool {
        let original = &self.source.file.fetched;
        let etag = self.seen.properties_etag.as_ref();
        etag.is_none_or(|etag| *etag == original.object.etag)
            && self.mirror.file.as_ref().is_some_and(|copy| {
                copy.bytes == original.bytes && original.object.modified < copy.object.modified
            })
    }
}
