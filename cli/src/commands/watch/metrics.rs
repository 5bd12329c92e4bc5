//! The followed tables as Prometheus's metrics. A value that is not known has no series.

use lakemirror_engine::{Problem, Result, Time};
use prometheus::{CounterVec, Gauge, GaugeVec, Opts, Registry, TextEncoder};

use super::board::Followed;
use super::meter::{Meter, Operation};

/// Its name after `lakemirror_table_`, its help and its value. A name in `_total` is a counter.
type TableMetric = (&'static str, &'static str, fn(&Followed) -> Option<f64>);

const OF_EACH_TABLE: &[TableMetric] = &[
    (
        "lag_seconds",
        "The age of the oldest change that is known and not yet mirrored.",
        |it| it.standing.lag_seconds,
    ),
    (
        "last_contact_timestamp_seconds",
        "When the source last answered.",
        |it| it.standing.last_contact.map(seconds),
    ),
    ("copied_bytes_total", "Bytes written to the mirror.", |it| {
        Some(it.totals.bytes as f64)
    }),
    (
        "copied_objects_total",
        "Objects written to the mirror.",
        |it| Some(it.totals.copied as f64),
    ),
    ("errors_total", "Passes that failed.", |it| {
        Some(it.failures as f64)
    }),
    (
        "last_scrub_timestamp_seconds",
        "When the last whole scrub ended.",
        |it| it.standing.last_scrub.as_ref()?.finished.map(seconds),
    ),
    (
        "last_scrub_mended_objects",
        "Objects that the last whole scrub had to copy, delete or set aside.",
        |it| Some(it.standing.last_scrub.as_ref()?.mended as f64),
    ),
    (
        "oldest_restore_point_timestamp_seconds",
        "The table can be restored as it was at this time, and at any later one.",
        |it| it.standing.kept.as_ref()?.oldest_point_time.map(seconds),
    ),
    (
        "kept_bytes",
        "Data that has left the replica and is kept.",
        |it| Some(it.standing.kept.as_ref()?.amount.bytes as f64),
    ),
    (
        "margin_seconds",
        "About how much longer the source can commit before it removes what the mirror lacks.",
        |it| Some(it.standing.margin?.left().as_secs_f64()),
    ),
    (
        "source_retention_seconds",
        "For how long the source has so far kept a commit whole.",
        |it| Some(it.standing.margin?.retention.as_secs_f64()),
    ),
];

fn seconds(time: Time) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

pub fn render(tables: &[Followed], meter: &Meter) -> Result<String> {
    let registry = Registry::new();
    let text = add_tables(&registry, tables)
        .and_then(|()| add_requests(&registry, meter))
        .and_then(|()| TextEncoder::new().encode_to_string(&registry.gather()));
    text.map_err(|error| Problem::unavailable("the metrics", error))
}

fn add_tables(registry: &Registry, tables: &[Followed]) -> prometheus::Result<()> {
    let count = Gauge::new("lakemirror_tables", "Tables that this process follows.")?;
    count.set(tables.len() as f64);
    registry.register(Box::new(count))?;

    // Two subscriptions may have tables of one name, so the mirror tells them apart.
    let mirrors = Vec::from_iter(tables.iter().map(|it| it.standing.mirror.to_string()));
    let labelled = || {
        let pairs = tables.iter().zip(&mirrors);
        pairs.map(|(it, mirror)| (it, [it.standing.table.as_str(), mirror.as_str()]))
    };
    let state = Opts::new("lakemirror_table_state", "1 for the table's state.");
    let state = GaugeVec::new(state, &["table", "mirror", "state"])?;
    for (it, [table, mirror]) in labelled() {
        let labels = [table, mirror, it.standing.state.name()];
        state.get_metric_with_label_values(&labels)?.set(1.0);
    }
    registry.register(Box::new(state))?;

    for (name, help, value) in OF_EACH_TABLE {
        let opts = Opts::new(format!("lakemirror_table_{name}"), *help);
        let values = labelled().filter_map(|(it, labels)| Some((labels, value(it)?)));
        add(registry, opts, ["table", "mirror"], values)?;
    }
    Ok(())
}

fn add_requests(registry: &Registry, meter: &Meter) -> prometheus::Result<()> {
    let counts = Operation::NAMED.map(|(operation, name)| ([name], meter.count(operation)));
    let sent = Opts::new("lakemirror_requests_total", "Requests to storage.");
    let values = counts.iter().map(|(name, it)| (*name, it.sent as f64));
    add(registry, sent, ["operation"], values)?;
    let failed = Opts::new(
        "lakemirror_request_errors_total",
        "Requests to storage that failed, even if another try succeeded.",
    );
    let values = counts.iter().map(|(name, it)| (*name, it.failed as f64));
    add(registry, failed, ["operation"], values)
}

fn add<'a, const LABELS: usize>(
    registry: &Registry,
    opts: Opts,
    names: [&str; LABELS],
    values: impl Iterator<Item = ([&'a str; LABELS], f64)>,
) -> prometheus::Result<()> {
    if opts.name.ends_with("_total") {
        let counters = CounterVec::new(opts, &names)?;
        for (labels, value) in values {
            (counters.get_metric_with_label_values(&labels)?).inc_by(value);
        }
        registry.register(Box::new(counters))
    } else {
        let gauges = GaugeVec::new(opts, &names)?;
        for (labels, value) in values {
            gauges.get_metric_with_label_values(&labels)?.set(value);
        }
        registry.register(Box::new(gauges))
    }
}
