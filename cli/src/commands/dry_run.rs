//! `--dry-run` of `sync` and `resync`: the plans that a pass would apply, and their totals.

use futures::{StreamExt, stream};
use lakemirror_engine::{Depth, Engine, Next, Plan, Problem, Result, TableState, Totals, Write};
use serde_json::json;

use crate::app::App;
use crate::cost::Requests;
use crate::exit::Exit;
use crate::human;
use crate::output::Output;
use crate::passes::TableResult;
use lakemirror_engine::fleet::Target;

/// Few, because each table's plans are held until they are printed.
const PARALLEL_PREVIEWS: usize = 16;

pub async fn run(
    app: &App,
    engine: &Engine,
    targets: &[Target],
    depth: Depth,
    problems: &[Problem],
) -> Exit {
    let output = &app.output;
    problems.iter().for_each(|problem| output.error(problem));
    let (mut totals, mut requests) = (Totals::default(), Requests::default());
    let (mut tables, mut errors, mut partial) = (targets.len(), problems.len(), 0);
    let mut previews = stream::iter(targets)
        .map(|target| async move { (target, preview(engine, target, depth).await) })
        .buffered(PARALLEL_PREVIEWS);
    while let Some((target, previewed)) = previews.next().await {
        let mut result = TableResult::new(target);
        let plans = match previewed {
            Ok(None) => {
                result.print_no_table(output);
                tables -= 1;
                continue;
            }
            Ok(Some((state, plans))) => {
                result.state = state;
                plans
            }
            Err(problem) => {
                result.state = if problem.holds() {
                    TableState::Held
                } else {
                    TableState::Failed
                };
                result.problem = Some(problem);
                errors += 1;
                Vec::new()
            }
        };
        for plan in &plans {
            plan.writes()
                .for_each(|write| count(&mut result.totals, write));
            result.warnings.extend(plan.warnings.iter().cloned());
            requests.add(&target.subscription, plan);
        }
        result.last_instant = plans.last().and_then(|plan| plan.last_instant.clone());
        result.progress = plans.last().and_then(|plan| match &plan.next {
            Next::Done => None,
            Next::More => Some("more follows once these writes have landed".to_owned()),
            Next::Wait(reason) | Next::Recheck(reason, _) => Some(reason.clone()),
        });
        partial += usize::from(result.progress.is_some());
        totals += result.totals;
        print_table(output, &result, &plans);
    }
    print_totals(output, tables, partial, totals, requests);
    Exit::success_if(errors == 0)
}

/// The table's state now, and the plans. `None` if it is no table yet.
async fn preview(
    engine: &Engine,
    target: &Target,
    depth: Depth,
) -> Result<Option<(TableState, Vec<Plan>)>> {
    let record = engine.state.table(&target.mirror()).await?;
    if record.is_some_and(|record| record.controls.paused) {
        return Ok(Some((TableState::Paused, Vec::new())));
    }
    let preview = engine.preview(&target.request(depth)).await?;
    let state = match preview.promoted {
        true => TableState::Promoted,
        false if preview.found_no_table() => return Ok(None),
        false if preview.is_idle() => TableState::InSync,
        false => TableState::Behind,
    };
    Ok(Some((state, preview.plans)))
}

/// Also counts the removals that a rebuild puts off until its switch.
fn count(totals: &mut Totals, write: &Write) {
    totals.count(write);
    if let Write::Defer { stages, .. } = write {
        let later = stages.iter().flat_map(|stage| &stage.writes);
        later.for_each(|write| count(totals, write));
    }
}

fn print_table(output: &Output, result: &TableResult, plans: &[Plan]) {
    if !output.json {
        output.line(format_args!("{:<8} {}", result.state.name(), result.table));
    }
    let stages = plans
        .iter()
        .flat_map(|plan| plan.stages.iter().chain(&plan.redo));
    for (stage, number) in stages.zip(1..) {
        if !output.json {
            output.line(format_args!("  {number}. {}", stage.purpose));
        }
        for write in &stage.writes {
            let (op, key, bytes) = (write.verb(), write.key(), write.size());
            let json = json!({
                "type": "write",
                "table": result.table,
                "stage": number,
                "purpose": stage.name(),
                "op": op,
                "key": key,
                "bytes": bytes,
            });
            output.result(json, format_args!("       {op:<6} {key}"));
        }
    }
    match &result.progress {
        _ if output.json => output.json_line(result),
        Some(progress) => output.line(format_args!("  then: {progress}")),
        None => {}
    }
    result.print_problems(output);
}

fn print_totals(
    output: &Output,
    tables: usize,
    partial: usize,
    totals: Totals,
    requests: Requests,
) {
    let json = json!({
        "type": "summary",
        "dry_run": true,
        "tables": tables,
        "partly_planned": partial,
        "copied": totals.copied,
        "bytes": totals.bytes,
        "deleted": totals.deleted,
        "set_aside": totals.set_aside,
        "requests": requests,
        "request_cost_usd": requests.dollars(),
    });
    let cost = match (requests.total(), requests.dollars()) {
        (0, _) => "no S3 requests, cost $0".to_owned(),
        (total, dollars) => {
            let digits = if dollars < 0.1 { 5 } else { 2 };
            let total = human::count(total, "S3 request");
            format!("about {total}, cost ${dollars:.digits$}")
        }
    };
    let text = format!(
        "Dry run, {}: would copy {} ({}), delete {} and set aside {}; {cost}",
        human::count(tables, "table"),
        human::count(totals.copied, "object"),
        human::bytes(totals.bytes),
        totals.deleted,
        totals.set_aside,
    );
    output.result(json, text);
    if partial > 0 {
        let tables = human::count(partial, "table");
        output.note(format_args!(
            "{tables} could be planned only in part, so the totals are a minimum."
        ));
    }
}
