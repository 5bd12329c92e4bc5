//! Which faults a run has, and how often. Each is off in many runs, so that none masks another.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

use lakemirror_engine::Settings;

use crate::rng::Rng;

/// Rates are per thousand.
#[derive(Clone, Debug)]
pub struct Faults {
    pub page_size: usize,
    /// Copies are a download and an upload, as between a folder and a bucket.
    pub streams_copies: bool,
    /// The same bytes get the same ETag. Otherwise no ETag repeats.
    pub has_md5_etags: bool,
    pub settings: Settings,
    pub shares: bool,
    pub concurrency: usize,
    /// How long an invocation may start writes.
    pub time_limit: Duration,
    /// How long events gather into one message.
    pub batch_window: Duration,
    /// Nothing is delivered during this share of the script, in percent from its start.
    pub outage: Option<(u32, u32)>,
    pub sweeps: u64,
    /// Zero for no scrubs before the end. A sweep starts those that are due.
    pub scrub_period: Duration,
    /// In scope `table`, for how long data is kept.
    pub retention: Option<Duration>,

    /// In milliseconds, for a request that is not slow.
    pub longest_latency: u64,
    pub slow_request: u64,
    /// A page of a listing ends early, or is empty, and has a token for the rest.
    pub short_page: u64,
    pub denied: u64,
    pub throttled: u64,
    /// A spell in which the buckets refuse far more.
    pub storm: Option<Storm>,
    /// A write lands, and is answered with an error.
    pub failed_after_landing: u64,
    /// A write gets no answer, and lands later or never.
    pub unanswered: u64,
    /// A request hangs until the lease has expired.
    pub stall: u64,
    /// A delete in the table does so, beside those that `stall` strikes.
    pub stalled_delete: u64,
    pub state_error: u64,
    pub lost_checkpoint: u64,
    pub crash: u64,
    pub lost_event: u64,
    pub late_event: u64,
    pub repeated_event: u64,
}

#[derive(Clone, Debug)]
pub struct Storm {
    /// From the start of the run.
    pub during: Range<Duration>,
    pub throttled: u64,
}

impl Faults {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let mut size = |options: &[usize]| {
            NonZeroUsize::new(rng.pick(options)).expect("the options are positive")
        };
        let settings = Settings {
            clean_batch_partitions: size(&[1, 2, 1000]),
            files_per_plan: size(&[2, 5, 50_000, 50_000]),
        };
        let outage_start = rng.pick(&[0, 0, 10, 20, 30, 40, 50, 60]);
        let outage = (outage_start, outage_start + rng.pick(&[20, 35, 50]));
        Self {
            page_size: rng.pick(&[5, 9, 20, 1000, 1000, 1000]),
            streams_copies: rng.percent(20),
            settings,
            shares: rng.percent(50),
            concurrency: rng.pick(&[2, 64, 64]),
            time_limit: Duration::from_secs(rng.pick(&[2, 5, 20])),
            batch_window: Duration::from_millis(rng.pick(&[20, 300, 1000, 3000])),
            outage: rng.percent(40).then_some(outage),
            sweeps: rng.pick(&[0, 0, 1, 3]),
            longest_latency: 16,
            slow_request: rng.pick(&[0, 20, 100]),
            short_page: rng.pick(&[0, 0, 0, 100]),
            denied: rng.pick(&[0, 0, 10]),
            throttled: rng.pick(&[0, 0, 40]),
            failed_after_landing: rng.pick(&[0, 0, 50]),
            unanswered: rng.pick(&[0, 0, 20]),
            stall: rng.pick(&[0, 0, 0, 10]),
            stalled_delete: 0,
            state_error: rng.pick(&[0, 0, 0, 40]),
            lost_checkpoint: rng.pick(&[0, 0, 200]),
            crash: rng.pick(&[0, 0, 100, 300]),
            lost_event: rng.pick(&[0, 0, 0, 300, 900]),
            late_event: rng.pick(&[0, 0, 30]),
            repeated_event: rng.pick(&[0, 0, 30]),
            scrub_period: Duration::from_secs(rng.pick(&[0, 0, 0, 10])),
            storm: rng.percent(10).then(|| {
                let start = rng.millis(0..=30_000);
                Storm {
                    during: start..start + Duration::from_secs(15),
                    throttled: rng.pick(&[300, 1000]),
                }
            }),
            // By the last sweep, all that was kept has expired, or a part, or nothing.
            retention: (rng.percent(20)).then(|| Duration::from_secs(rng.pick(&[10, 135, 86_400]))),
            has_md5_etags: rng.percent(70),
        }
    }

    /// Makes the faults that these words name frequent in every run.
    pub(crate) fn stress(&mut self, words: &[&str]) {
        for word in words {
            match *word {
                "slow requests" => self.slow_request = 100,
                // Passes follow each event at once, and a whole operation fits between two requests.
                "races" => {
                    (self.longest_latency, self.time_limit) = (200, Duration::from_secs(20));
                    (self.batch_window, self.outage) = (Duration::from_millis(20), None);
                    (self.lost_event, self.crash, self.stall) = (0, 0, 0);
                }
                "small pages" => self.page_size = self.page_size.min(9),
                "short pages" => self.short_page = 400,
                "crashes" => (self.crash, self.lost_checkpoint) = (300, 200),
                "stalls" => (self.stall, self.streams_copies) = (40, false),
                "late deletes" => (self.stalled_delete, self.streams_copies) = (300, false),
                "errors" => (self.denied, self.failed_after_landing) = (20, 100),
                "scrubs" => (self.scrub_period, self.sweeps) = (Duration::from_secs(5), 10),
                "retention" => self.retention = Some(Duration::from_secs(86_400)),
                "small plans" => self.settings.files_per_plan = NonZeroUsize::MIN.saturating_add(2),
                _ => {}
            }
        }
    }

    /// The rate of 503s at this moment of the run.
    pub(crate) fn throttled_at(&self, moment: Duration) -> u64 {
        let storm = self.storm.as_ref().filter(|it| it.during.contains(&moment));
        storm.map_or(self.throttled, |storm| storm.throttled)
    }
}
