//! Flags that several commands share.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Command};
use lakemirror_aws::SqsQueue;
use lakemirror_engine::location::Service;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{Scope, Settings, Subscription};

use crate::app::App;
use crate::exit::{Failure, Result};
use crate::human::parse_duration;

#[derive(Args)]
pub struct Roots {
    /// A table, or any folder or prefix above tables
    pub source: String,
    /// Each table's mirror lies at the same relative path under this
    pub mirror: String,
}

/// Which of the tables under a location are meant.
#[derive(Args)]
pub struct Globs {
    /// Only tables whose path under the location matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,

    /// Leave out tables whose path under the location matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

impl Globs {
    pub fn filter(&self) -> Result<Filter> {
        Filter::new(&self.include, &self.exclude).map_err(Failure::usage)
    }

    pub fn narrow(&self, subscription: Subscription) -> Subscription {
        Subscription {
            include: self.include.clone(),
            exclude: self.exclude.clone(),
            ..subscription
        }
    }

    pub fn are_given(&self) -> bool {
        !(self.include.is_empty() && self.exclude.is_empty())
    }
}

/// Which tables are mirrored, and how.
#[derive(Args)]
pub struct Rules {
    /// `timeline` copies metadata only; `table` makes a replica that engines can read
    #[arg(long, default_value = "timeline", value_parser = scope())]
    pub scope: Scope,

    #[command(flatten)]
    pub globs: Globs,

    /// Take over a destination that already holds files, reusing those that match
    #[arg(long)]
    pub adopt: bool,

    /// In scope `table`, replace the replica of a re-created table instead of holding it
    #[arg(long)]
    pub follow_recreated: bool,

    /// Keep the data that leaves a replica this long, for `restore`; it stays set until you give 0
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub retain: Option<Duration>,

    /// Apply a clean in batches of at most N partitions
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = at_least_one)]
    #[arg(default_value_t = Settings::default().clean_batch_partitions)]
    pub clean_batch_partitions: NonZeroUsize,
}

impl Rules {
    pub fn flags() -> ArgGroup {
        let all = Self::augment_args(Command::new(""));
        let ids = all.get_arguments().map(|flag| flag.get_id());
        ArgGroup::new("rules").args(ids).multiple(true)
    }

    pub fn subscription(&self, app: &App, source: &str, mirror: &str) -> Result<Subscription> {
        let subscription = Subscription {
            adopt: self.adopt,
            follow_recreated: self.follow_recreated,
            retain: self.retain,
            settings: Settings {
                clean_batch_partitions: self.clean_batch_partitions,
                ..Settings::default()
            },
            ..self.globs.narrow(app.pair(source, mirror, self.scope)?)
        };
        subscription.validate().map_err(Failure::usage)?;
        Ok(subscription)
    }
}

/// How hard passes work, and how long they wait.
#[derive(Args, Clone, Copy)]
pub struct Pace {
    /// The most writes in flight, over all tables [default: 64; 256 in a sync within one S3 server]
    #[arg(long, value_name = "N")]
    #[arg(allow_negative_numbers = true, value_parser = at_least_one)]
    concurrency: Option<NonZeroUsize>,

    /// How long a table may wait for another run's lease, or for its writer to finish a change
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse_duration)]
    pub wait: Duration,
}

impl Pace {
    pub fn writes(&self) -> usize {
        self.concurrency.map_or(64, NonZeroUsize::get)
    }

    /// A copy within one S3 server holds no bytes and no open file here, so more can be in flight.
    pub fn suited_to(mut self, subscription: &Subscription) -> Self {
        let (source, mirror) = (subscription.source.service(), subscription.mirror.service());
        if matches!(source, Service::S3 | Service::S3At(_))
            && source == mirror
            && subscription.source_profile == subscription.mirror_profile
        {
            self.concurrency = self.concurrency.or(NonZeroUsize::new(256));
        }
        self
    }
}

#[derive(Args)]
pub struct QueueFlag {
    /// The deployed function's queue, to have it start at once
    #[arg(long, value_name = "URL", env = "LAKEMIRROR_QUEUE_URL")]
    queue_url: Option<String>,
}

impl QueueFlag {
    pub fn open(&self, app: &App) -> Option<SqsQueue> {
        let url = self.queue_url.as_deref().filter(|url| !url.is_empty())?;
        Some(SqsQueue::new(&app.aws, url))
    }
}

/// A parser of `--scope` that help and completions can list.
pub fn scope() -> impl TypedValueParser<Value = Scope> {
    PossibleValuesParser::new(["timeline", "table"]).try_map(|name| name.parse::<Scope>())
}

fn at_least_one(text: &str) -> std::result::Result<NonZeroUsize, &'static str> {
    text.parse()
        .map_err(|_| "give a whole number of at least 1")
}
