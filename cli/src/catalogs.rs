//! Catalogs on the command line: their flags, working through their entries, and the results.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use lakemirror_catalog::{Handover, Move, Name, Outcome, Partitions, Report, Survey, Writing};
use lakemirror_engine::{CatalogLocation, Catalogs, Location, Problem};
use serde_json::json;

use crate::app::App;
use crate::flags::Globs;
use crate::human;
use crate::output::Output;

/// Each has a few requests in flight, and Glue throttles an account as a whole.
const ENTRIES_AT_ONCE: usize = 8;
pub const SPELLING: &str = "glue://REGION";

pub fn location(text: &str) -> Result<CatalogLocation, String> {
    text.parse()
        .map_err(|Problem { cause, remedy, .. }| format!("{cause}. {remedy}"))
}

#[derive(clap::Args)]
pub struct DatabaseNames {
    /// Put this before each database's name in the standby catalog
    #[arg(long, value_name = "TEXT", requires = "to")]
    database_prefix: Option<String>,
    /// Put this after each database's name in the standby catalog
    #[arg(long, value_name = "TEXT", requires = "to")]
    database_suffix: Option<String>,
}

impl DatabaseNames {
    pub fn between(self, from: CatalogLocation, to: CatalogLocation) -> Catalogs {
        Catalogs {
            from,
            to,
            database_prefix: self.database_prefix.unwrap_or_default(),
            database_suffix: self.database_suffix.unwrap_or_default(),
        }
    }
}

pub fn writing(dry_run: bool) -> Writing {
    match dry_run {
        true => Writing::DryRun,
        false => Writing::ForReal,
    }
}

/// What became of a catalog's entries.
pub struct Tally<'a> {
    output: &'a Output,
    catalog: &'a CatalogLocation,
    writing: Writing,
    results: BTreeMap<Outcome, usize>,
    partitions: Partitions,
    /// The tables that have an entry.
    named: BTreeSet<Location>,
    databases: BTreeSet<String>,
    is_whole: bool,
}

impl<'a> Tally<'a> {
    /// Does `work` for each entry, and prints the results as they come.
    pub async fn of(
        output: &'a Output,
        (catalog, writing): (&'a CatalogLocation, Writing),
        survey: Survey,
        work: impl AsyncFn(&Name) -> Report,
    ) -> Self {
        survey.problems.iter().for_each(|it| output.error(it));
        let mut tally = Self {
            output,
            catalog,
            writing,
            results: BTreeMap::new(),
            partitions: Partitions::default(),
            named: BTreeSet::new(),
            databases: BTreeSet::new(),
            is_whole: survey.problems.is_empty(),
        };
        let reports = stream::iter(&survey.entries).map(|it| work(it));
        let mut reports = reports.buffer_unordered(ENTRIES_AT_ONCE);
        while let Some(report) = reports.next().await {
            tally.print(&report);
            *tally.results.entry(report.result).or_default() += 1;
            tally.partitions += report.partitions;
            tally.is_whole &= report.problem.is_none();
            tally.named.extend(report.location);
            tally.databases.insert(report.entry.database);
        }
        tally
    }

    fn words(&self, outcome: Outcome) -> String {
        let words = json!(outcome)
            .as_str()
            .unwrap_or_default()
            .replace('_', " ");
        match (self.writing, outcome) {
            (Writing::DryRun, Outcome::Created | Outcome::Updated | Outcome::Dropped) => {
                format!("to be {words}")
            }
            _ => words,
        }
    }

    fn partition_words(&self, counts: Partitions) -> String {
        let parts = [
            (counts.created, self.words(Outcome::Created)),
            (counts.updated, self.words(Outcome::Updated)),
            (counts.dropped, self.words(Outcome::Dropped)),
            (counts.absent, "not in the table".to_owned()),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<String> = parts
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        match parts.is_empty() {
            true => String::new(),
            false => format!("; partitions: {}", parts.join(", ")),
        }
    }

    fn print(&self, report: &Report) {
        if self.output.json || report.result != Outcome::Unchanged {
            let mut json = json!(report);
            (json["type"], json["dry_run"]) =
                ("entry".into(), (self.writing == Writing::DryRun).into());
            let place = report
                .location
                .as_ref()
                .map(|it| format!("  {it}"))
                .unwrap_or_default();
            let (result, partitions) = (
                self.words(report.result),
                self.partition_words(report.partitions),
            );
            (self.output).result(
                json,
                format_args!("{result:<13} {}{place}{partitions}", report.entry),
            );
        }
        report
            .warnings
            .iter()
            .for_each(|it| self.output.warning(it));
        report.problem.iter().for_each(|it| self.output.error(it));
    }

    pub fn names(&self, table: &Location) -> bool {
        self.named.contains(table)
    }

    /// Warns of each of `tables` that has no entry, and prints the sum. Returns whether all is well.
    pub fn finish<'t>(self, tables: impl IntoIterator<Item = &'t Location>) -> bool {
        let (catalog, entries) = (self.catalog, self.results.values().sum::<usize>());
        // An entry that failed may not have told which table it names.
        let tables = tables
            .into_iter()
            .filter(|it| self.is_whole && !self.names(it));
        let without_entry: Vec<&Location> = tables.collect();
        for table in &without_entry {
            (self.output).warning(format_args!(
                "{table}: {catalog} has no entry for this table"
            ));
        }
        let results = self
            .results
            .iter()
            .map(|(it, count)| format!("{count} {}", self.words(*it)));
        let results = match entries {
            0 => "no entry".to_owned(),
            _ => results.collect::<Vec<_>>().join(", "),
        };
        self.output.result(
            json!({
                "type": "catalog",
                "catalog": catalog,
                "dry_run": self.writing == Writing::DryRun,
                "entries": entries,
                "results": self.results,
                "partitions": self.partitions,
                "tables_without_entry": without_entry,
            }),
            format_args!(
                "{catalog}: {results}{}",
                self.partition_words(self.partitions)
            ),
        );
        self.is_whole
    }
}

/// Points the entries of `catalog` at the tables that have taken over, and returns whether all is
/// well. With `roots`, the old and the new, it moves the locations of their databases too.
pub async fn hand_over(
    app: &App,
    (catalog, writing): (&CatalogLocation, Writing),
    moves: &[Move],
    roots: Option<(Location, Location)>,
) -> bool {
    let handover = Handover::new(&app.stateless, &app.aws, (catalog, writing), moves);
    let failed = |problem: Problem| {
        app.output.error(problem);
        false
    };
    let survey = match handover.survey().await {
        Ok(survey) => survey,
        Err(problem) => return failed(problem),
    };
    let point = async |entry: &Name| handover.point(entry).await;
    let mut tally = Tally::of(&app.output, (catalog, writing), survey, point).await;
    if let Some((from, to)) = roots.filter(|_| tally.is_whole) {
        match handover.point_databases(tally.databases.clone(), (&from, &to)).await {
            Ok(moved) => moved.iter().for_each(|database| {
                let (result, dry_run) = (tally.words(Outcome::Updated), writing == Writing::DryRun);
                app.output.result(
                    json!({"type": "database", "catalog": catalog, "database": database, "dry_run": dry_run}),
                    format_args!("{result:<13} the location of database {database}"),
                );
            }),
            Err(problem) => tally.is_whole = failed(problem),
        }
    }
    if tally.results.is_empty() && tally.is_whole {
        let cause = format!(
            "no entry there names {}",
            match moves {
                [only] => only.to.to_string(),
                _ => format!("any of the {}", human::count(moves.len(), "table")),
            }
        );
        let remedy = "Check the region; a standby catalog gets its entries from `lakemirror catalog`, before a promotion";
        return failed(Problem::invalid(catalog, cause, remedy));
    }
    tally.finish(moves.iter().map(|it| &it.to))
}

/// What a promotion or a failback of the tables under `root` does to a catalog, if one is given.
pub struct Takeover<'a> {
    pub app: &'a App,
    pub catalog: Option<&'a CatalogLocation>,
    pub root: &'a Location,
    pub globs: &'a Globs,
    /// How many tables passed `globs`.
    pub found: usize,
}

impl Takeover<'_> {
    /// Returns whether all is well.
    pub async fn hand_over(&self, moves: &[Move], writing: Writing) -> bool {
        let Some(catalog) = self.catalog.filter(|_| !moves.is_empty()) else {
            return true;
        };
        // A database stays where it is while some of its tables may.
        let is_whole_root = !self.globs.are_given() && moves.len() == self.found;
        let roots = roots(self.root, moves).filter(|_| is_whole_root);
        hand_over(self.app, (catalog, writing), moves, roots).await
    }
}

/// The root that stands for `root` on the old side, if all tables come from one.
fn roots(root: &Location, moves: &[Move]) -> Option<(Location, Location)> {
    let old_root = |table: &Move| {
        let (old, path) = (table.from.first()?, root.relative(&table.to)?);
        let above = old.with_path(old.path().strip_suffix(path)?);
        (above.join(path) == *old).then_some(above)
    };
    let old = old_root(moves.first()?)?;
    let are_alike = moves.iter().all(|it| old_root(it).as_ref() == Some(&old));
    are_alike.then(|| (old, root.clone()))
}
