//! A source and its mirror, as one look at both saw them.

use lakemirror_engine::{Depth, Fetched, Reader};

use super::cursor::TimelineCursor;
use crate::table::listing::Listed;
use crate::table::properties::{Properties, PropertiesFile};
use crate::table::state::TableState;
use crate::table::timeline::Timeline;

pub(crate) struct Observation {
    pub source: TableState,
    pub mirror: MirrorState,
    /// The source's completions that were too new to be trusted, and are left for the next plan.
    pub too_new: Timeline,
    /// An instant file that an unfinished upgrade or downgrade has moved to the other layout.
    pub moved_file: Option<String>,
    pub depth: Depth,
    pub cursor: TimelineCursor,
}

/// What a destination holds, which may be no table yet.
pub(crate) struct MirrorState {
    pub reader: Reader,
    pub file: Option<Fetched>,
    /// `None` also if they are damaged.
    pub properties: Option<Properties>,
    /// In the source's layout, with any instants left in another.
    pub listed: Listed,
    pub version_file: Option<Fetched>,
}

impl MirrorState {
    pub fn timeline(&self) -> &Timeline {
        &self.listed.timeline
    }

    pub fn history_version(&self) -> u64 {
        self.listed.live_version(self.version_file.as_ref())
    }

    /// Engines take it for a table.
    pub fn is_table(&self) -> bool {
        self.properties.is_some()
    }
}

impl Observation {
    /// The mirror's properties point to another timeline folder than the source's.
    pub fn switches_layout(&self) -> bool {
        let own = self.mirror.properties.as_ref();
        own.is_some_and(|own| own.layout != *self.source.layout())
    }

    pub fn is_complete(&self) -> bool {
        self.too_new.iter().next().is_none()
    }

    /// The mirror, if it is a table.
    pub fn mirror_table(&self) -> Option<TableState> {
        let mirror = &self.mirror;
        let file = PropertiesFile {
            fetched: mirror.file.clone()?,
            properties: mirror.properties.clone()?,
        };
        let (listed, version_file) = (mirror.listed.clone(), mirror.version_file.clone());
        let role = self.source.role;
        Some(TableState::new(
            &mirror.reader,
            role,
            file,
            listed,
            version_file,
        ))
    }
}
