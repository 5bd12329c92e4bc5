//! `verify --erased-before`: the data files that should be gone, and are not.

use std::collections::BTreeMap;

use lakemirror_engine::fleet::table_name;
use lakemirror_engine::recovery::{Moment, Remnant, Whereabouts};
use lakemirror_engine::{Location, Table};
use serde_json::json;

use crate::app::App;
use crate::exit::Exit;
use crate::human;

const UNSEEN: &str = "This check sees data files only. It cannot see keys and column bounds in \
    metadata (commits, manifests, indexes, Hudi's metadata table), rows that a delete has only marked \
    in a file that is still live, until a compaction rewrites it, or copies made elsewhere.";

pub async fn run<'t>(
    app: &App,
    (source, mirror): (&Location, &Location),
    tables: impl Iterator<Item = &'t Table>,
    moment: &Moment,
) -> Exit {
    let (output, mut results) = (&app.output, BTreeMap::<&str, u64>::new());
    for table in tables {
        let (name, mut count) = (table_name(source, table), 0_u64);
        let sides = (&source.join(&table.path), &mirror.join(&table.path));
        let mut print = |remnant: Remnant| {
            count += 1;
            let goes = when_it_goes(&remnant);
            let mut json = json!(remnant);
            (json["type"], json["table"], json["goes"]) =
                ("remnant".into(), name.as_str().into(), goes.as_str().into());
            output.result(json, format_args!("remains {}: {goes}", remnant.object));
        };
        let problem = app
            .stateless
            .remnants(sides, moment, &mut print)
            .await
            .err();
        let result = match (&problem, count) {
            (Some(_), _) => "failed",
            (None, 0) => "erased",
            (None, _) => "not_erased",
        };
        *results.entry(result).or_default() += 1;
        let json = json!({"type": "table", "table": name, "source": sides.0, "mirror": sides.1, "result": result, "remnants": count, "problem": problem});
        match problem {
            Some(problem) => {
                output.error(format_args!("table {name}: {problem}"));
                output.json.then(|| output.json_line(json));
            }
            None if count == 0 => output.result(
                json,
                format_args!(
                    "erased {name}: nothing remains that was superseded or dropped by {}",
                    moment.text
                ),
            ),
            None => output.result(
                json,
                format_args!(
                    "not erased {name}: {} from before {}",
                    human::count(count, "data file"),
                    moment.text
                ),
            ),
        }
    }
    match output.json {
        true => output.json_line(json!({"type": "summary", "tables": results.values().sum::<u64>(), "results": results, "unseen": UNSEEN})),
        false => output.note(UNSEEN),
    }
    Exit::success_if(results.keys().all(|it| *it == "erased"))
}

fn when_it_goes(remnant: &Remnant) -> String {
    match (remnant.place, remnant.expires) {
        (_, Some(at)) => return format!("it is kept until {}; `lakemirror purge` removes it now", at.format("%F %T UTC")),
        (Whereabouts::Source, _) => "it goes when the table's cleaner or expiry takes it, which a savepoint or a tag prevents",
        (Whereabouts::Replica, _) => "it leaves the replica with the first pass after it has left the source",
        (Whereabouts::DroppedReplica, _) => "the table was dropped, and its replica stays until `lakemirror purge --retire`",
        (Whereabouts::SetAside, _) => "it was set aside, and stays until `lakemirror purge --set-aside`",
        (Whereabouts::OldVersion, _) => "it is an old version, and stays until the bucket's lifecycle rule expires those",
        _ => "it is kept, and stays until `lakemirror purge`",
    }
    .to_owned()
}
