//! What `promote` prints for one table.

use lakemirror_engine::failover::Readiness;
use lakemirror_engine::promotion::Promotion;
use lakemirror_engine::{Location, Result, Write};
use serde_json::json;

use crate::exposure::{Exposure, field, listed};
use crate::human;
use crate::output::Output;

/// For each kind of removal; `--json` has them all.
const KEYS_SHOWN: usize = 20;

pub struct Replica {
    pub name: String,
    pub location: Location,
    pub exposure: Exposure,
}

pub struct Printer<'a> {
    pub output: &'a Output,
    /// `s3a` or `s3n`, if the user wrote that: Hadoop may know no other.
    pub scheme: Option<&'static str>,
    /// No catalog is changed for the user.
    pub shows_statements: bool,
}

/// The keys that a promotion deletes, by purpose.
fn removals(promotion: &Promotion) -> Vec<(&str, Vec<&str>)> {
    let mut removed: Vec<(&str, Vec<&str>)> = Vec::new();
    for stage in &promotion.stages {
        let deletes = stage
            .writes
            .iter()
            .filter(|it| matches!(it, Write::Delete { .. }));
        let keys = deletes.map(Write::key);
        match removed
            .iter_mut()
            .find(|(purpose, _)| *purpose == stage.purpose)
        {
            Some((_, earlier)) => earlier.extend(keys),
            None => removed.push((&stage.purpose, keys.collect())),
        }
    }
    removed.retain(|(_, keys)| !keys.is_empty());
    removed
}

/// A later checkpoint holds a write that the replica lacks, and has its input's offsets past it.
fn flink_start(promotion: &Promotion) -> String {
    match &promotion.last_commit {
        Some(last) => format!(
            "a checkpoint no later than that of {}, or earlier offsets without state",
            last.id
        ),
        None => "the beginning, without state".to_owned(),
    }
}

impl Printer<'_> {
    pub fn print(&self, replica: &Replica, result: &Result<Readiness>, is_done: bool) {
        let (
            output,
            Replica {
                name,
                location,
                exposure,
            },
        ) = (self.output, replica);
        let Readiness { marker, promotion } = match result {
            Ok(readiness) => readiness,
            Err(problem) => {
                let line = json!({"type": "table", "table": name, "mirror": location});
                return output.failed_table(name, line, problem);
            }
        };
        let result = match (marker.is_writable(), is_done) {
            (true, _) => "already_promoted",
            (false, true) => "promoted",
            (false, false) => "ready",
        };
        let doubt = exposure.doubt(location);
        let warnings: Vec<_> = doubt.iter().chain(&promotion.warnings).collect();
        for warning in &warnings {
            output.warning(format_args!("table {name}: {warning}"));
        }
        // A rebuild that broke off is finished first.
        let is_known = is_done || !marker.redo;
        if output.json {
            let removed = removals(promotion).into_iter().flat_map(|(why, keys)| {
                keys.into_iter()
                    .map(move |key| json!({"key": key, "why": why}))
            });
            let mut line = json!({
                "type": "table",
                "table": name,
                "source": marker.source,
                "mirror": location,
                "format": marker.format,
                "result": result,
                "last_commit": promotion.last_commit,
                "stream_checkpoint": promotion.stream_checkpoint,
                "flink_resumes_from": (is_known && !marker.is_writable()).then(|| flink_start(promotion)),
                "redo_plan": marker.redo,
                "removed": removed.collect::<Vec<_>>(),
                "catalog_statements": self.statements(promotion),
                "warnings": warnings,
            });
            exposure.add_to(&mut line);
            return output.json_line(line);
        }
        let heading = match (result, exposure.is_doubtful()) {
            ("ready", true) => "doubtful".to_owned(),
            _ => result.replace('_', " "),
        };
        output.line(format_args!("{heading} {name}  ({location})"));
        field(output, "source", &marker.source.to_string());
        exposure.print(output, if is_done { "lost" } else { "would be lost" });
        match is_known {
            true => self.print_promotion(promotion, marker.is_writable()),
            false => field(
                output,
                "redo plan",
                "a rebuild broke off; it is finished first, and only then is the rest known",
            ),
        }
    }

    fn print_promotion(&self, promotion: &Promotion, was_promoted: bool) {
        let output = self.output;
        let commit = promotion
            .last_commit
            .as_ref()
            .map(|it| format!("{} ({})", it.id, it.action));
        field(output, "last commit", commit.as_deref().unwrap_or("none"));
        let checkpoint = promotion.stream_checkpoint.as_deref();
        field(
            output,
            "stream checkpoint",
            checkpoint.unwrap_or("none recorded"),
        );
        let removed = removals(promotion);
        if !was_promoted {
            field(output, "Flink resumes from", &flink_start(promotion));
            if removed.is_empty() {
                field(output, "to remove", "nothing");
            }
        }
        for (purpose, keys) in removed {
            output.line(format_args!(
                "  {purpose}: {}",
                human::count(keys.len(), "object")
            ));
            listed(
                output,
                keys.into_iter().map(str::to_owned).collect(),
                KEYS_SHOWN,
            );
        }
        if self.shows_statements {
            output.line("  to point a Hive metastore at it (for Glue, pass --catalog):");
            listed(output, self.statements(promotion), usize::MAX);
        }
    }

    fn statements(&self, promotion: &Promotion) -> Vec<String> {
        let respell = |statement: &String| match self.scheme {
            Some(scheme) => statement.replacen(" 's3://", &format!(" '{scheme}://"), 1),
            None => statement.clone(),
        };
        promotion.catalog_statements.iter().map(respell).collect()
    }
}
