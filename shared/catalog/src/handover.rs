//! Pointing a catalog's entries at the tables that have taken over.
//!
//! Nothing is remembered between runs. An entry is found by its old location or its new one, and
//! all its partitions are read each time, so a repeat finishes what a crash left.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_aws::Aws;
use lakemirror_engine::promotion::CatalogTerms;
use lakemirror_engine::{CatalogLocation, Engine, Location, Problem, Reader, Result};

use crate::definition::{Definition, Name};
use crate::folders::Folders;
use crate::glue::{Batch, Editor, Input, Writing, Written, until_settled};
use crate::places::{Relocation, Root};
use crate::report::{Outcome, Report, Survey};

/// A table that takes the place of others.
#[derive(Clone, Debug)]
pub struct Move {
    pub from: Vec<Location>,
    pub to: Location,
    /// [`lakemirror_engine::Format::name`].
    pub format: String,
}

pub struct Handover<'a> {
    engine: &'a Engine,
    editor: Editor,
    writing: Writing,
    /// By each of their locations, old and new.
    moves: BTreeMap<String, &'a Move>,
}

impl<'a> Handover<'a> {
    pub fn new(
        engine: &'a Engine,
        aws: &Aws,
        (catalog, writing): (&CatalogLocation, Writing),
        moves: &'a [Move],
    ) -> Self {
        let mut by_location = BTreeMap::new();
        for table in moves {
            let roots = table.from.iter().chain([&table.to]).map(Root::new);
            by_location.extend(roots.map(|root| (root.as_str().to_owned(), table)));
        }
        Self {
            engine,
            editor: Editor::open(aws, catalog, writing),
            writing,
            moves: by_location,
        }
    }

    fn move_of(&self, table: &Definition) -> Option<&'a Move> {
        table
            .roots()
            .find_map(|root| self.moves.get(&root).copied())
    }

    /// The entries that name one of the tables, at its old location or its new one.
    pub async fn survey(&self) -> Result<Survey> {
        let mut problems = Vec::new();
        let is_wanted = |_: &Name, table: &Definition| self.move_of(table).is_some();
        let mut entries = (self
            .editor
            .catalog
            .search(|_| true, is_wanted, &mut problems))
        .await?;
        entries.sort();
        Ok(Survey { entries, problems })
    }

    /// The table goes before its partitions, as that is where writers and Spark look.
    pub async fn point(&self, entry: &Name) -> Report {
        let catalog = &self.editor.catalog;
        let mut report = Report::new(&catalog.location, entry.clone());
        let work = async {
            let pointing = async || self.point_table(entry, &mut report).await;
            match until_settled(&catalog.url(entry), pointing).await? {
                Some(table) => self.point_partitions(entry, table, &mut report).await,
                None => Ok(()),
            }
        };
        let ended = work.await;
        report.end(ended)
    }

    /// Returns the table, if its entry has partitions.
    async fn point_table(
        &self,
        entry: &Name,
        report: &mut Report,
    ) -> Result<Written<Option<Partitioned<'a>>>> {
        let found = self.editor.catalog.table(entry).await?;
        let Some((change, mut table)) = found.and_then(|it| Some((self.move_of(&it)?, it))) else {
            return Ok(Written::Done(None));
        };
        report.location = Some(change.to.clone());
        let files = Reader::new(self.engine.storage.mirror(&change.to)?);
        let terms = self
            .engine
            .formats
            .named(&change.format)?
            .catalog_terms(&files)
            .await?;
        // The dry run of a restore has not made its table.
        let is_made = terms.is_some();
        let terms = terms.or_else(|| (self.writing == Writing::DryRun).then(CatalogTerms::default));
        let terms = terms.ok_or_else(|| {
            let remedy = "See what `lakemirror verify` finds there";
            Problem::refused(
                &change.to,
                "it is no whole table, so no entry is pointed at it",
                remedy,
            )
        })?;
        let was_standby = table.remove_mark();
        // An entry that is the table's already may have been synced by its new writers.
        if table.relocate(&Relocation::new(&change.from, &change.to)) || was_standby {
            table.meet(&terms);
            let update = self
                .editor
                .update_table(entry, &table, table.version.as_ref());
            if let Written::Overtaken = update.await? {
                return Ok(Written::Overtaken);
            }
            report.result = Outcome::Updated;
        }
        let has_folders = is_made && table.has_partition_folders(&terms);
        let partitioned = Partitioned {
            change,
            files,
            terms,
            has_folders,
        };
        Ok(Written::Done(
            (!table.partition_keys().is_empty()).then_some(partitioned),
        ))
    }

    async fn point_partitions(
        &self,
        entry: &Name,
        table: Partitioned<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let (to, catalog) = (&table.change.to, &self.editor.catalog);
        let (relocation, root) = (Relocation::new(&table.change.from, to), Root::new(to));
        let (mut pages, mut folders) = (catalog.partitions(entry), Folders::new(&table.files));
        let (mut absent, mut elsewhere, mut refused) =
            (Examples::default(), Examples::default(), None);
        loop {
            let mut paths = Vec::new();
            let page = pages.next(|mut partition| {
                let has_moved = partition.relocate(&relocation);
                match partition.folder().map(|it| (root.path_to(it), it)) {
                    Some((Some(path), _)) => paths.push(path),
                    Some((None, folder)) => elsewhere.add(folder),
                    None => {}
                }
                has_moved.then(|| Input::of(&partition))
            });
            let Some(inputs) = page.await? else { break };
            let updated = &mut report.partitions.updated;
            refused = refused.or((self.editor.write_partitions(
                entry,
                (Batch::Update, &inputs),
                updated,
            ))
            .await?);
            if table.has_folders {
                folders.load(paths.iter().map(String::as_str)).await?;
                paths
                    .iter()
                    .filter(|it| !folders.has(it))
                    .for_each(|it| absent.add(it));
            }
        }
        let mut unnamed = Examples::default();
        let may_be_partition = |it: &&str| !table.terms.has_named_partitions || it.contains('=');
        folders
            .unnamed()
            .filter(may_be_partition)
            .for_each(|it| unnamed.add(it));

        report.partitions.absent = absent.count;
        let sync = "Run the writer's catalog sync, which adds and drops partitions";
        let warnings = [
            (absent, "partitions that the table has no folder for", sync),
            (
                unnamed,
                "folders of the table that are no partition of it, so Athena and Trino skip them",
                sync,
            ),
            (
                elsewhere,
                "partitions outside the table, which stay where they are",
                "Move or drop them",
            ),
        ];
        let object = catalog.url(entry);
        report
            .warnings
            .extend(warnings.into_iter().filter_map(|(examples, what, remedy)| {
                let cause = format!("{what}: {}, such as {}", examples.count, examples.first?);
                Some(Problem::invalid(&object, cause, remedy))
            }));
        refused.map_or(Ok(()), Err)
    }

    /// Moves the locations of these databases, under which engines put new tables, from one root
    /// to the other. Returns those that had one there.
    pub async fn point_databases(
        &self,
        databases: BTreeSet<String>,
        (from, to): (&Location, &Location),
    ) -> Result<Vec<String>> {
        let (catalog, relocation) = (&self.editor.catalog, Relocation::new([from], to));
        let mut moved = Vec::new();
        for name in databases {
            if let Some(mut database) = catalog.database(&name).await?
                && database.relocate(&relocation)
                && let Written::Done(()) = self.editor.update_database(&database).await?
            {
                moved.push(name);
            }
        }
        Ok(moved)
    }
}

struct Partitioned<'a> {
    change: &'a Move,
    files: Reader,
    terms: CatalogTerms,
    has_folders: bool,
}

#[derive(Default)]
struct Examples {
    count: usize,
    first: Option<String>,
}

impl Examples {
    fn add(&mut self, example: &str) {
        self.count += 1;
        self.first.get_or_insert_with(|| example.to_owned());
    }
}
