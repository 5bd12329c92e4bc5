//! Naming what a source holds and no pass mirrors.

use std::collections::BTreeMap;

use lakemirror_engine::fleet::Survey;
use lakemirror_engine::state::{Skipped, SkippedRecord};
use lakemirror_engine::{Engine, Result, Subscription};
use serde_json::json;

use crate::app::App;
use crate::exit::Exit;
use crate::human;
use crate::output::Output;

/// A lake can hold thousands, and `--json` has them all.
const SHOWN_OF_A_KIND: usize = 5;

#[derive(clap::Args)]
pub struct RequireAll {
    /// Exit 1 also if the source holds what is not mirrored, such as a Delta or Iceberg table
    #[arg(long)]
    require_all: bool,
}

impl RequireAll {
    /// The exit code of a command that would have ended with `exit`.
    pub fn judge(&self, output: &Output, skipped: &[SkippedRecord], exit: Exit) -> Exit {
        if !self.require_all || skipped.is_empty() {
            return exit;
        }
        output.error(format_args!(
            "--require-all was given, and {} skipped. Protect that data in another way, and leave it out with --exclude.",
            match skipped.len() {
                1 => "1 folder is".to_owned(),
                several => format!("{} are", human::count(several, "folder")),
            }
        ));
        Exit::Trouble
    }
}

pub fn records(
    pair: &Subscription,
    found: impl IntoIterator<Item = Skipped>,
) -> Vec<SkippedRecord> {
    let record = |skipped| SkippedRecord::new(&pair.source, &pair.mirror, skipped);
    found.into_iter().map(record).collect()
}

/// Prints what a survey skipped, and keeps it for `status`.
pub async fn announce(
    app: &App,
    engine: &Engine,
    pair: &Subscription,
    survey: &Survey,
) -> Result<Vec<SkippedRecord>> {
    let skipped = records(pair, survey.skipped.clone());
    print(&app.output, &skipped);
    let is_whole = survey.problems.is_empty();
    (engine.record_skipped(pair, &survey.skipped, is_whole)).await?;
    Ok(skipped)
}

pub fn print(output: &Output, skipped: &[SkippedRecord]) {
    if output.json {
        return output.json_lines(skipped.iter().map(|it| {
            let Skipped { kind, inside, .. } = &it.skipped;
            json!({"type": "skipped", "table": name(it), "source": it.source, "kind": kind, "inside": inside})
        }));
    }
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for record in skipped {
        let alike = kinds.entry(description(&record.skipped));
        alike.or_default().push(record);
    }
    for (description, alike) in kinds {
        for record in alike.iter().take(SHOWN_OF_A_KIND) {
            output.line(format_args!("skipped  {}  {description}", name(record)));
        }
        if let more @ 1.. = alike.len().saturating_sub(SHOWN_OF_A_KIND) {
            output.line(format_args!(
                "skipped  {more} more of that kind, which --json names"
            ));
        }
    }
}

/// Its path under the source, or the source's own last name.
pub fn name(record: &SkippedRecord) -> String {
    match record.skipped.path.as_str() {
        "" => record.source.to_string().rsplit('/').take(1).collect(),
        path => path.to_owned(),
    }
}

/// `a Delta Lake table`, `Iceberg metadata in a Hudi table`.
pub fn description(skipped: &Skipped) -> String {
    match (skipped.kind.as_str(), &skipped.inside) {
        (kind, Some(owner)) => format!("{} metadata in a {} table", title(kind), title(owner)),
        ("delta", None) => "a Delta Lake table".to_owned(),
        ("iceberg", None) => "an Iceberg table".to_owned(),
        (kind, None) => format!("plain {} files", title(kind)),
    }
}

fn title(kind: &str) -> &str {
    match kind {
        "delta" => "Delta Lake",
        "hudi" => "Hudi",
        "iceberg" => "Iceberg",
        "orc" => "ORC",
        "paimon" => "Paimon",
        "parquet" => "Parquet",
        other => other,
    }
}
