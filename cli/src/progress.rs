//! One bar for the writes of all tables.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use lakemirror_engine::{Location, Observer, Plan, Write};

use crate::output::Output;

const TEMPLATE: &str =
    "{spinner} {prefix} {wide_bar} {human_pos}/{human_len} writes, {msg} {elapsed}";

/// The bar grows as plans come in, and is cleared when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    bytes: AtomicU64,
}

impl Progress {
    pub fn new(output: &Output) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE);
        let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear)
            .with_prefix("finding tables")
            .with_message("0 B");
        let bar = output.show(bar);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let bytes = AtomicU64::new(0);
        Self { bar, bytes }
    }

    pub fn tables(&self, done: usize, total: usize) {
        self.bar.set_prefix(format!("{done}/{total} tables"));
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

impl Observer for Progress {
    fn planned(&self, _mirror: &Location, plan: &Plan) {
        self.bar.inc_length(plan.writes().count() as u64);
    }

    fn expects(&self, writes: u64) {
        self.bar.inc_length(writes);
    }

    fn wrote(&self, _mirror: &Location, write: &Write) {
        let before = self.bytes.fetch_add(write.size(), Ordering::Relaxed);
        self.bar.inc(1);
        self.bar
            .set_message(crate::human::bytes(before.saturating_add(write.size())));
    }
}
