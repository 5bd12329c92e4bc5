//! A model of a Hudi table: its writer, its readers' rules, and the judge of its mirror.

mod encoding;
mod image;
mod judge;
mod names;
mod reading;
mod record;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use lakemirror_engine::Format;
use lakemirror_engine::past::Point;

use crate::excuse::Granted;
use crate::model::{Ending, Files, MirrorWrite, Model, Setup, SourceRequest, Verdict};
use crate::rng::Rng;

/// Table versions 6, 8 and 9, copy-on-write and merge-on-read.
pub struct HudiModel(judge::Judge);

impl Model for HudiModel {
    fn format() -> Arc<dyn Format> {
        Arc::new(lakemirror_hudi::Hudi)
    }

    fn generate(rng: Rng, setup: Setup) -> Self {
        let (record, source) = writer::write(rng, setup);
        Self(judge::Judge::new(setup, record, source))
    }

    fn script(&self) -> &[SourceRequest] {
        &self.0.record.script
    }

    fn check_read(&self, key: &str) -> Verdict {
        self.0.check_read(key)
    }

    fn check_write(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        self.0.check_write(write)
    }

    fn check_end(&self, ending: &Ending<'_>) -> Verdict {
        self.0.check_end(ending)
    }

    fn holds_rows(&self, key: &str) -> bool {
        self.0.holds_rows(key)
    }

    fn newest_commit(&self) -> Option<String> {
        self.0.newest_commit()
    }

    fn check_restored(&self, point: &Point, table: &Files) -> Result<String, String> {
        self.0.check_restored(point, table)
    }

    fn excuses_absence(&self, commit: &str) -> bool {
        self.0.excuses_absence(commit)
    }

    fn excuses_mending(&self) -> bool {
        self.0.excuses_mending()
    }

    fn excuses(&self) -> BTreeSet<Granted> {
        self.0.excuses.granted()
    }

    fn offline_writes(&self) -> u64 {
        self.0.offline_writes
    }
}
