//! When each write of an advance may start.
//!
//! No reader sees the files of a pending write, so those of many commits travel together, and only
//! the completed files go in single file. Whatever else a plan does waits for all before it.

use lakemirror_engine::{Stage, Write};

use crate::plan::schedule::{Schedule, Wave};
use crate::step::Step;

/// The files of later commits hold up an earlier one, so only this much travels together.
const MOST_FILES_TOGETHER: usize = 256;
const MOST_BYTES_TOGETHER: u64 = 64 << 20;

/// The completed file that comes next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completion {
    /// Of the metadata table, for a write that is pending in the data table. Readers ignore it until
    /// that completes (`HoodieTableMetadataUtil.getValidInstantTimestamps`).
    DeltaOfWrite,
    Clean,
    Other,
}

#[derive(Default)]
pub(super) struct Conveyor {
    schedule: Schedule,
    /// Files may start here.
    floor: Wave,
    /// When the requested files so far have landed. One makes its instant pending.
    requested: Wave,
    /// When all files so far have landed.
    prepared: Wave,
    /// When all completed files so far have landed.
    published: Wave,
    /// The same, but for a last one of a clean, which changes nothing that a write relies on.
    published_but_clean: Wave,
    /// The files and bytes since the floor.
    load: (usize, u64),
    writes: usize,
}

impl Conveyor {
    pub fn writes(&self) -> usize {
        self.writes
    }

    /// Nothing that comes later starts before all so far has landed.
    pub fn wait_for_all(&mut self) {
        (self.floor, self.load) = (self.schedule.end(), (0, 0));
    }

    /// They wait for all before them, and all after them wait for these.
    pub fn alone(&mut self, stages: Vec<Stage>) {
        if !stages.is_empty() {
            self.chain(self.schedule.end(), stages);
            self.wait_for_all();
        }
    }

    /// An instant's pending files, and the files that it wrote.
    pub fn prepare(&mut self, pending: Vec<Stage>, files: Vec<Stage>) {
        let writes = files.iter().flat_map(|stage| &stage.writes);
        let (count, bytes) = (writes.clone().count(), writes.map(Write::size).sum::<u64>());
        if self.published > self.floor
            && (self.load.0 + count > MOST_FILES_TOGETHER
                || self.load.1.saturating_add(bytes) > MOST_BYTES_TOGETHER)
        {
            self.wait_for_all();
        }
        self.load = (self.load.0 + count, self.load.1.saturating_add(bytes));
        if pending
            .iter()
            .any(|it| Step::of(it) == Some(Step::RequestedFiles))
        {
            self.requested = self.floor + 1;
        }
        let pending = self.chain(self.floor, pending);
        let files = self.chain(self.floor.max(self.requested), files);
        self.prepared = self.prepared.max(pending).max(files);
    }

    pub fn publish(&mut self, completion: Completion, stages: Vec<Stage>) {
        let previous = match completion {
            Completion::DeltaOfWrite => self.published_but_clean,
            Completion::Clean | Completion::Other => self.published,
        };
        let start = previous.max(self.prepared).max(self.floor);
        self.published = self.published.max(self.chain(start, stages));
        self.published_but_clean = match completion {
            Completion::Clean => start,
            Completion::DeltaOfWrite | Completion::Other => self.published,
        };
    }

    /// They follow every completed file, and do not wait for one another.
    pub fn after_commits(&mut self, stages: Vec<Stage>) {
        self.chain(self.published.max(self.floor), stages);
    }

    pub fn into_stages(self) -> Vec<Stage> {
        self.schedule.into_stages()
    }

    fn chain(&mut self, start: Wave, stages: Vec<Stage>) -> Wave {
        self.writes += stages.iter().map(|stage| stage.writes.len()).sum::<usize>();
        self.schedule.chain(start, stages)
    }
}
