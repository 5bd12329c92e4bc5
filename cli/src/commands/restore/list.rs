//! `restore --list`: the commits that can be restored, and the gaps between them.

use indicatif::HumanCount;
use lakemirror_engine::fleet::table_name;
use lakemirror_engine::past::{Lack, Point};
use lakemirror_engine::{Location, Result, Table};
use serde_json::{Value, json};

use crate::app::App;
use crate::human;

const HEADER: [&str; 5] = ["POINT", "COMPLETED", "OPERATION", "ROWS", "NOTE"];
const UNSEEN: &str = "the mirror never saw them";

enum Entry<'b> {
    /// With the name that a user writes for it.
    Whole(&'b Point, &'b str),
    /// Known commits in a row that cannot be restored, each with its name.
    Gap(Vec<(&'b Point, &'b str)>, &'b Lack),
    /// Commits are missing before this one.
    Unseen(&'b str),
}

/// Returns whether every table could be read.
pub async fn run(app: &App, root: &Location, tables: &[Table]) -> bool {
    let mut is_well = true;
    for table in tables {
        let (name, mirror) = (table_name(root, table), root.join(&table.path));
        if let Err(problem) = list(app, &name, &mirror).await {
            let line = json!({"type": "table", "table": name, "mirror": mirror});
            app.output.failed_table(&name, line, &problem);
            is_well = false;
        }
    }
    is_well
}

async fn list(app: &App, table: &str, mirror: &Location) -> Result<()> {
    let backup = app.stateless.backup(mirror).await?;
    let lacks = backup.lacks().await?;
    let mut entries = Vec::new();
    for (index, (point, lack)) in backup.points().zip(&lacks).enumerate() {
        let name = backup.name_of(index);
        if point.follows_gap {
            entries.push(Entry::Unseen(name));
        }
        match (lack, entries.last_mut()) {
            (None, _) => entries.push(Entry::Whole(point, name)),
            (Some(lack), Some(Entry::Gap(points, same))) if lack == *same => {
                points.push((point, name))
            }
            (Some(lack), _) => entries.push(Entry::Gap(vec![(point, name)], lack)),
        }
    }
    let whole = lacks.iter().filter(|it| it.is_none()).count();
    if app.output.json {
        app.output.json_lines(entries.iter().map(|entry| {
            let mut json = json_of(entry);
            json["table"] = table.into();
            json
        }));
        (app.output).json_line(json!({"type": "table", "table": table, "mirror": mirror, "result": "listed", "points": whole}));
        return Ok(());
    }
    let points = human::count(whole, "point");
    app.output
        .line(format_args!("{table}  ({mirror}): {points} to restore"));
    let newest = backup.points().next_back().map_or(1, |it| it.generation);
    if !entries.is_empty() {
        (app.output).columns(&HEADER, entries.iter().map(|entry| row(entry, newest)));
    }
    Ok(())
}

pub fn operation(point: &Point) -> &str {
    point.operation.as_deref().unwrap_or(&point.action)
}

/// `name` is what `--as-of` takes.
pub fn describe(point: &Point, name: &str) -> Value {
    let records = point.records;
    json!({
        "point": name,
        "id": point.id,
        "completed": point.completed,
        "action": point.action,
        "operation": point.operation,
        "rows": {"written": records.written, "inserted": records.inserted, "updated": records.updated, "deleted": records.deleted},
        "undone": point.undone.is_some(),
        "generation": point.generation,
    })
}

fn json_of(entry: &Entry<'_>) -> Value {
    match entry {
        Entry::Whole(point, name) => {
            let mut json = describe(point, name);
            json["type"] = "point".into();
            json
        }
        Entry::Gap(points, lack) => {
            let names: Vec<&str> = points.iter().map(|(_, name)| *name).collect();
            json!({"type": "gap", "first": names.first(), "last": names.last(), "commits": names.len(), "cause": lack})
        }
        Entry::Unseen(next) => {
            json!({"type": "gap", "before": next, "commits": null, "cause": UNSEEN})
        }
    }
}

fn row(entry: &Entry<'_>, newest_generation: u32) -> Vec<String> {
    let cells = |name: &str, time: String, operation: &str, rows: String, note: String| {
        vec![name.to_owned(), time, operation.to_owned(), rows, note]
    };
    let time = |point: &Point| point.completed.format("%F %T").to_string();
    match entry {
        Entry::Whole(point, name) => {
            let notes = [
                (*name != point.id).then(|| format!("snapshot {}", point.id)),
                point.undone.map(|_| "undone later".to_owned()),
                (point.generation != newest_generation)
                    .then(|| format!("generation {}", point.generation)),
            ];
            let notes: Vec<String> = notes.into_iter().flatten().collect();
            cells(
                name,
                time(point),
                operation(point),
                rows(point),
                notes.join(", "),
            )
        }
        Entry::Gap(points, lack) => {
            let note = match &points[..] {
                [(_, first), .., (_, last)] => format!("{first} to {last}: {lack}"),
                _ => format!("{}: {lack}", points.first().map_or("", |it| it.1)),
            };
            let began = points.first().map(|it| time(it.0)).unwrap_or_default();
            cells(
                "gap",
                began,
                &human::count(points.len(), "commit"),
                String::new(),
                note,
            )
        }
        Entry::Unseen(_) => cells(
            "gap",
            String::new(),
            "some commits",
            String::new(),
            UNSEEN.to_owned(),
        ),
    }
}

/// `+3 ~2 -1`, or the number of written rows where the format tells no more.
fn rows(point: &Point) -> String {
    let records = point.records;
    let kinds = [
        ('+', records.inserted),
        ('~', records.updated),
        ('-', records.deleted),
    ];
    let changed = kinds.iter().filter_map(|(sign, count)| {
        Some(format!("{sign}{}", HumanCount(count.filter(|it| *it > 0)?)))
    });
    match changed.collect::<Vec<_>>().join(" ") {
        none if none.is_empty() && records.inserted.is_none() => {
            HumanCount(records.written).to_string()
        }
        none if none.is_empty() => "0".to_owned(),
        changed => changed,
    }
}
