//! What a drill found.

use std::collections::BTreeMap;

use serde_json::json;

use super::rehearsal::{Rehearsal, Trial};
use crate::exposure::{State, field};
use crate::human;
use crate::output::Output;

/// Lag is what a drill measures, and no failure.
fn result(trial: &Trial) -> &'static str {
    match (&trial.problem, trial.exposure.state) {
        (Some(_), _) => "failed",
        (None, State::Dropped | State::Held | State::Failed) => "stale",
        (None, _) => "passed",
    }
}

/// Returns whether all of it passed.
pub fn print(output: &Output, rehearsal: &Rehearsal<'_>) -> bool {
    let Rehearsal { trials, times, .. } = rehearsal;
    let mut results = BTreeMap::<_, usize>::new();
    for trial in trials {
        print_trial(output, trial);
        *results.entry(result(trial)).or_default() += 1;
    }
    let losses = || trials.iter().map(|it| it.exposure.lost_commits.as_ref());
    let lost: usize = losses().flatten().map(Vec::len).sum();
    let unknown = losses().filter(Option::is_none).count();
    let bytes: u64 = trials.iter().map(|it| it.copied.bytes).sum();
    if output.json {
        let seconds: BTreeMap<_, _> = times
            .iter()
            .map(|(step, time)| (step, time.as_secs_f64()))
            .collect();
        output.json_line(json!({
            "type": "summary",
            "tables": trials.len(),
            "results": results,
            "lost_commits": lost,
            "tables_with_unknown_loss": unknown,
            "bytes": bytes,
            "seconds": seconds,
        }));
    } else {
        let results: Vec<_> = results
            .iter()
            .map(|(it, count)| format!("{count} {it}"))
            .collect();
        output.line(format_args!(
            "{}: {}",
            human::count(trials.len(), "table"),
            results.join(", ")
        ));
        let mut loss = human::count(lost, "commit");
        if unknown > 0 {
            loss += &format!(
                ", and what is not known of {}",
                human::count(unknown, "table")
            );
        }
        field(output, "would be lost", &loss);
        field(output, "copied", &human::bytes(bytes));
        for (step, time) in times {
            field(
                output,
                &format!("time to {}", step.replace('_', " ")),
                &human::duration(*time),
            );
        }
    }
    !rehearsal.catalog_failed && results.keys().all(|it| *it == "passed")
}

fn print_trial(output: &Output, trial: &Trial) {
    let (name, replica) = (trial.target.name(), trial.target.source());
    if output.json {
        let mut line = json!({
            "type": "table",
            "table": name,
            "mirror": replica,
            "copy": trial.target.mirror(),
            "format": trial.target.table.format,
            "result": result(trial),
            "last_commit": trial.last_commit,
            "bytes": trial.copied.bytes,
            "warnings": trial.warnings,
            "problem": trial.problem,
        });
        trial.exposure.add_to(&mut line);
        output.json_line(line);
    } else {
        output.line(format_args!("{} {name}  ({replica})", result(trial)));
        trial.exposure.print(output, "would be lost");
        if let Some(commit) = &trial.last_commit {
            field(
                output,
                "last commit",
                &format!("{} ({})", commit.id, commit.action),
            );
        }
    }
    for warning in &trial.warnings {
        output.warning(format_args!("table {name}: {warning}"));
    }
    if let Some(problem) = &trial.problem {
        output.error(format_args!("table {name}: {problem}"));
    }
}
