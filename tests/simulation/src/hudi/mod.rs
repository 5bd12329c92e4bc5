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

use crate::excuse::Granted;
use crate::model::{Ending, MirrorWrite, Model, Setup, SourceRequest, Verdict};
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
