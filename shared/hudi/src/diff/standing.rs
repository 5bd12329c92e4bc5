//! Two tables as they are now, and which of the source's changes the mirror has yet to follow.

use lakemirror_engine::{Object, Reader, Result};

use crate::table::data_file::logical_partition;
use crate::table::layout::METADATA_TABLE;
use crate::table::listing::list_archives;
use crate::table::metadata_table::Indexes;
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, Instant, InstantFile};

pub(crate) struct Standing {
    pub mirror: TableState,
    /// `None` if there is none to compare with.
    pub source: Option<TableState>,
    /// Why the source that was given has no whole properties.
    pub source_damage: Option<String>,
    pub mirror_archives: Vec<Object>,
    pub source_archives: Vec<Object>,
    /// The data table, if this is its metadata table.
    pub table: Option<Box<Self>>,
}

impl Standing {
    /// Of the data table at these locations, or of its metadata table. The inner error says why
    /// the mirror has no whole properties.
    pub async fn read(
        source: Option<&Reader>,
        mirror: &Reader,
        role: TableRole,
    ) -> Result<Result<Self, String>> {
        // A replica gets a commit after its deltacommit, so the data table is read first.
        let data = Self::read_one(source, mirror, TableRole::Data).await?;
        let table = match data {
            Ok(table) if role == TableRole::Metadata => table,
            data => return Ok(data),
        };
        let source = table.source.as_ref();
        let source = source.filter(|it| Indexes::are_mirrored(it.properties()));
        let nested = source.map(|source| source.reader.at(METADATA_TABLE));
        let read = Self::read_one(nested.as_ref(), &mirror.at(METADATA_TABLE), role).await?;
        Ok(read.map(|mut standing| {
            standing.mirror.withhold_for(table.mirror.timeline());
            if let Some((metadata, data)) = standing.source.as_mut().zip(table.source.as_ref()) {
                metadata.withhold_for(data.timeline());
            }
            standing.table = Some(Box::new(table));
            standing
        }))
    }

    /// A downgrade can leave commits out of the archives that it writes.
    pub fn was_downgraded(&self) -> bool {
        let mut sides = self.source.iter().chain([&self.mirror]);
        sides.any(|it| it.layout().is_v1() && it.listed.has_v2_folder)
    }

    async fn read_one(
        source: Option<&Reader>,
        mirror: &Reader,
        role: TableRole,
    ) -> Result<Result<Self, String>> {
        // The mirror before the source, so that it never looks ahead.
        let mirror = match TableState::load(mirror, role).await? {
            Ok(mirror) => mirror,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut standing = Self {
            mirror_archives: list_archives(&mirror.reader, mirror.layout()).await?,
            source_archives: Vec::new(),
            mirror,
            source: None,
            source_damage: None,
            table: None,
        };
        if let Some(reader) = source {
            match TableState::load(reader, role).await? {
                Ok(source) => {
                    standing.source_archives = list_archives(reader, source.layout()).await?;
                    standing.source = Some(source);
                }
                Err(cause) => standing.source_damage = Some(cause),
            }
        }
        Ok(Ok(standing))
    }

    fn source_instants(&self) -> impl Iterator<Item = &Instant> {
        self.source.iter().flat_map(|it| it.timeline().iter())
    }

    pub fn is_withheld(&self, time: &str) -> bool {
        self.source.as_ref().is_some_and(|it| it.is_withheld(time))
    }

    /// The source has completed an instant that is due in the mirror and not there. A write that
    /// only the mirror still has as pending may have completed, and been archived.
    pub fn is_behind(&self) -> bool {
        let mirror = self.mirror.timeline();
        let is_due = |it: &Instant| {
            it.is_completed() && !mirror.has_completed(&it.id) && !self.is_withheld(&it.id.time)
        };
        let has_left = |it: &Instant| {
            let is_pending = it.id.action.is_write() && !it.is_completed();
            let mut sources = self.source.iter();
            is_pending && sources.any(|source| source.timeline().get(&it.id).is_none())
        };
        self.source_instants().any(is_due) || mirror.iter().any(has_left)
    }

    /// The source lacks an instant that the mirror shows as completed, here or in the data table. It
    /// may be archiving, or being removed.
    pub fn is_ahead(&self) -> bool {
        let lacks = |source: &TableState| {
            let mut shown = self.mirror.timeline().completed();
            shown.any(|it| !source.timeline().has_completed(&it.id))
        };
        self.source.as_ref().is_some_and(lacks) || self.table.as_deref().is_some_and(Self::is_ahead)
    }

    /// The source may hold files that no commit names yet.
    pub fn is_writing(&self) -> bool {
        self.source_instants()
            .any(|it| !it.is_completed() || self.is_withheld(&it.id.time))
    }

    /// The source may have taken back any file, and the mirror not yet.
    pub fn awaits_undoing(&self) -> bool {
        self.awaits(&Action::Rollback)
            || self.awaits(&Action::Restore)
            || self.awaits_history()
            || self.awaits_unscheduling()
    }

    /// The source may have removed superseded files, and the mirror not yet.
    pub fn awaits_cleaning(&self) -> bool {
        self.awaits(&Action::Clean) || self.awaits(&Action::ReplaceCommit) && self.is_behind()
    }

    /// The source has begun an `action` whose deletes the mirror may not have made.
    fn awaits(&self, action: &Action) -> bool {
        let abandoned = |it: &Instant| {
            let source = self.source.as_ref().filter(|_| *action == Action::Restore);
            source.is_some_and(|source| !it.is_completed() && !source.timeline().is_running(it))
        };
        self.source_instants()
            .filter(|it| it.id.action == *action && !abandoned(it))
            .any(|original| {
                // A replica gets the plan after the deletes.
                let copy = self.mirror.timeline().get(&original.id);
                copy.is_none_or(|copy| {
                    !copy.is_completed() || (copy.plan().is_none() && original.plan().is_some())
                })
            })
    }

    /// The source has archived instants that the mirror may never have seen.
    fn awaits_history(&self) -> bool {
        self.source.as_ref().is_some_and(|source| {
            source.history_version() > self.mirror.history_version()
                || self.source_archives.len() > self.mirror_archives.len()
        })
    }

    /// The mirror has a compaction's plan that the source has withdrawn.
    fn awaits_unscheduling(&self) -> bool {
        let pending = self
            .mirror
            .timeline()
            .iter()
            .filter(|it| !it.is_completed());
        let mut plans = pending.filter_map(Instant::plan);
        self.source.as_ref().is_some_and(|source| {
            plans.any(|plan| {
                plan.name.action == Action::Compaction
                    && source.timeline().get(&plan.id()).is_none()
            })
        })
    }

    /// The source's file of the latest completion that the mirror shows.
    pub fn newest_shown(&self) -> Option<&InstantFile> {
        self.source_instants()
            .filter(|it| self.mirror.timeline().has_completed(&it.id))
            .filter_map(Instant::completed)
            .max_by_key(|file| file.completion_order())
    }

    /// Readers of the replica may open this path: it is data, or lies in an index on offer.
    pub fn serves(&self, path: &str) -> bool {
        self.table.as_deref().is_none_or(|table| {
            let offered = Indexes::of(table.mirror.properties()).available;
            offered.contains(logical_partition(path))
        })
    }

    /// The source's properties list the index that this path lies in, or it is data.
    pub fn source_keeps(&self, path: &str) -> bool {
        let source = self.table.as_ref().and_then(|table| table.source.as_ref());
        source.is_none_or(|source| Indexes::of(source.properties()).covers(path))
    }
}
