//! The page. The template escapes every value, and no name reaches an id, a link or a style.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;

use super::charts::{Body, Chart, charts};
use super::findings::{Finding, Severity};
use super::fleet::{self, Fleet};
use super::plot::{self, Unit};
use super::summary::{Summary, percent};
use crate::output::printable;

/// The values under the pointer are most of a chart's size, so a larger lake's tables go without.
const TABLES_WITH_TIPS: usize = 25;
/// Beyond these, which are the ones in most trouble, a row has no charts at all.
const TABLES_WITH_CHARTS: usize = 250;
/// Of the tables with one finding, the rest are folded away.
const CASES_SHOWN: usize = 3;

pub struct TableReport {
    pub name: String,
    pub description: String,
    pub summary: Summary,
    /// The gravest first.
    pub findings: Vec<Finding>,
}

#[derive(Default, Template)]
#[template(path = "report/page.html")]
pub struct Page {
    title: String,
    subtitle: String,
    /// The mirrors, if a state store was given.
    known: Option<Fleet>,
    has_timelines: bool,
    tiles: Vec<(&'static str, String)>,
    findings: Vec<FindingGroup>,
    charts: Vec<Chart>,
    /// Empty if the page is about one table.
    tables: Vec<Row>,
    footnotes: Vec<String>,
}

/// One finding, in all the tables that have it.
struct FindingGroup {
    severity: &'static str,
    title: &'static str,
    advice: &'static str,
    cases: Vec<Case>,
}

struct Case {
    /// The table's place in [`Page::tables`].
    row: usize,
    table: String,
    detail: String,
}

struct Row {
    name: String,
    description: String,
    /// Those of [`figures`].
    figures: Vec<String>,
    findings: Vec<Finding>,
    charts: Vec<Chart>,
}

impl Page {
    pub fn of_fleet(fleet: Fleet, made: &str) -> Self {
        Self {
            title: "All mirrors".to_owned(),
            subtitle: made.to_owned(),
            known: Some(fleet),
            ..Self::default()
        }
    }

    pub fn new(
        location: &str,
        mut tables: Vec<TableReport>,
        footnotes: &BTreeSet<String>,
        scope: &str,
        fleet: Option<Fleet>,
    ) -> Self {
        let gravest = |table: &TableReport| table.findings.first().map(|it| it.severity);
        tables.sort_by_key(|table| (gravest(table).is_none(), gravest(table)));
        let (title, what, summary, rows) = match tables.as_slice() {
            [table] => (
                table.name.as_str(),
                table.description.clone(),
                table.summary.clone(),
                Vec::new(),
            ),
            _ => {
                let mut lake = Summary::default();
                tables
                    .iter()
                    .for_each(|table| lake.add_table(&table.name, &table.summary));
                let rows = tables.iter().enumerate().map(|(place, table)| {
                    let has_charts = place < TABLES_WITH_CHARTS;
                    Row::new(table, has_charts, tables.len() <= TABLES_WITH_TIPS)
                });
                let name = location.rsplit('/').next().unwrap_or(location);
                (
                    name,
                    crate::human::count(tables.len(), "table"),
                    lake,
                    rows.collect(),
                )
            }
        };
        Self {
            title: printable(title),
            subtitle: printable(format_args!("{location} · {what} · {scope}")),
            known: fleet,
            has_timelines: true,
            tiles: figures(&summary),
            findings: group(&tables),
            charts: charts(&summary),
            tables: rows,
            footnotes: footnotes.iter().map(printable).collect(),
        }
    }
}

impl Row {
    fn new(table: &TableReport, with_charts: bool, with_tips: bool) -> Self {
        let mut charts = match with_charts {
            true => charts(&table.summary),
            false => Vec::new(),
        };
        for chart in charts.iter_mut().filter(|_| !with_tips) {
            if let Body::Plot(plot) = &mut chart.body {
                plot.tips = Vec::new();
            }
        }
        let safe = |finding: &Finding| Finding {
            detail: printable(&finding.detail),
            ..finding.clone()
        };
        Self {
            name: printable(&table.name),
            description: printable(&table.description),
            figures: figures(&table.summary)
                .into_iter()
                .map(|(_, value)| value)
                .collect(),
            findings: table.findings.iter().map(safe).collect(),
            charts,
        }
    }
}

fn figures(summary: &Summary) -> Vec<(&'static str, String)> {
    let total = summary.activity.total();
    let known = |figure: Option<String>| figure.unwrap_or_else(|| "–".to_owned());
    let (small, files) = (summary.small_files() as f64, summary.base_files() as f64);
    vec![
        ("Commits", Unit::Count.exact(total.writes + total.services)),
        ("Written", Unit::Bytes.exact(summary.bytes())),
        (
            "Mean write",
            known((total.timed > 0.0).then(|| Unit::Seconds.exact(total.seconds / total.timed))),
        ),
        (
            "Small files",
            known((files > 0.0).then(|| percent(small, files))),
        ),
        ("Rollbacks", Unit::Count.exact(total.undos)),
        (
            "Last write",
            known(summary.last_write.map(|it| it.format("%F %R").to_string())),
        ),
    ]
}

fn group(tables: &[TableReport]) -> Vec<FindingGroup> {
    let mut groups = BTreeMap::<(Severity, &str), FindingGroup>::new();
    for (row, table) in tables.iter().enumerate() {
        for Finding {
            severity,
            title,
            detail,
            advice,
        } in &table.findings
        {
            let new = || FindingGroup {
                severity: severity.name(),
                title,
                advice,
                cases: Vec::new(),
            };
            let (table, detail) = (printable(&table.name), printable(detail));
            let group = groups.entry((*severity, title)).or_insert_with(new);
            group.cases.push(Case { row, table, detail });
        }
    }
    groups.into_values().collect()
}
