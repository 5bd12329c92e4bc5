//! CloudWatch metrics, written to the log in embedded metric format.
//!
//! Each is kept for the deployment and for each subscription; one for each table would cost more
//! than the mirroring.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use lakemirror_engine::state::Skipped;
use lakemirror_engine::{Subscription, Time, Totals};
use serde_json::{Value, json};

const NAMESPACE: &str = "LakeMirror";
/// CloudWatch's limit.
const VALUES_PER_LINE: usize = 100;

/// CloudWatch knows each by the name of its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    /// From a change in the source to the mirror, backfill aside.
    LagSeconds,
    ObjectsCopied,
    BytesCopied,
    /// A scrub had to copy, delete or set them aside.
    ObjectsMended,
    /// A table had a change that only the sweep found.
    MissedChanges,
    /// Folders that the sweep could not search.
    SweepProblems,
    /// Entries or databases that could not be brought up to date in the standby catalog.
    CatalogProblems,
    Tables,
    TablesHeld,
    TablesFailed,
    TablesBackfilling,
    /// They have used over half of their margin.
    TablesAtRisk,
    /// What the source holds and no pass mirrors. The next four are its kinds.
    TablesSkipped,
    SkippedDelta,
    SkippedIceberg,
    /// Plain Parquet or ORC.
    SkippedFiles,
    /// Another format's, in a mirrored table.
    SkippedMetadata,
    /// The age of the oldest change that is known and not yet mirrored.
    BehindSeconds,
    SweepAgeSeconds,
}

impl Metric {
    pub fn of_skipped(skipped: &Skipped) -> Self {
        match skipped.kind.as_str() {
            _ if skipped.inside.is_some() => Self::SkippedMetadata,
            "delta" => Self::SkippedDelta,
            "iceberg" => Self::SkippedIceberg,
            _ => Self::SkippedFiles,
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::LagSeconds | Self::BehindSeconds | Self::SweepAgeSeconds => "Seconds",
            Self::BytesCopied => "Bytes",
            _ => "Count",
        }
    }
}

type Values = BTreeMap<Metric, Vec<f64>>;

/// One invocation's values, by subscription.
#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<String, Values>>);

impl Metrics {
    pub fn add(&self, subscription: &Subscription, metric: Metric, value: f64) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let values = all.entry(subscription.id()).or_default();
        values.entry(metric).or_default().push(value);
    }

    pub fn copied(&self, subscription: &Subscription, totals: Totals) {
        if totals.copied > 0 {
            self.add(subscription, Metric::ObjectsCopied, totals.copied as f64);
            self.add(subscription, Metric::BytesCopied, totals.bytes as f64);
        }
    }

    pub fn lines(&self, state_table: &str, now: Time) -> Vec<Value> {
        let mut lines = Vec::new();
        for (id, values) in &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            let most = values.values().map(Vec::len).max().unwrap_or(0);
            for page in 0..most.div_ceil(VALUES_PER_LINE) {
                let mut line = json!({"StateTable": state_table, "Subscription": id});
                let mut definitions = Vec::new();
                for (metric, values) in values {
                    let name = format!("{metric:?}");
                    line[&name] = match values.chunks(VALUES_PER_LINE).nth(page) {
                        None => continue,
                        Some([value]) => json!(value),
                        Some(values) => json!(values),
                    };
                    definitions.push(json!({"Name": name, "Unit": metric.unit()}));
                }
                line["_aws"] = json!({
                    "Timestamp": now.timestamp_millis(),
                    "CloudWatchMetrics": [{
                        "Namespace": NAMESPACE,
                        "Dimensions": [["StateTable"], ["StateTable", "Subscription"]],
                        "Metrics": definitions,
                    }],
                });
                lines.push(line);
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use lakemirror_engine::{Location, Scope};

    use super::*;

    #[test]
    fn a_line_defines_what_it_holds_and_at_most_a_hundred_values_of_each() {
        let (source, mirror) = (Location::s3("a", ""), Location::s3("b", ""));
        let subscription = Subscription::new(source, mirror, Scope::Timeline);
        let metrics = Metrics::default();
        metrics.add(&subscription, Metric::TablesHeld, 1.0);
        (0..101).for_each(|n| metrics.add(&subscription, Metric::LagSeconds, n.into()));
        let lines = metrics.lines("state", Time::UNIX_EPOCH);
        assert_eq!(lines[0]["LagSeconds"].as_array().unwrap().len(), 100);
        assert_eq!(lines[0]["TablesHeld"], 1.0);
        assert_eq!(lines[1]["LagSeconds"], 100.0);
        assert_eq!(lines[1].get("TablesHeld"), None);
        assert_eq!(
            lines[1]["_aws"]["CloudWatchMetrics"][0]["Metrics"],
            json!([{"Name": "LagSeconds", "Unit": "Seconds"}])
        );
    }
}
