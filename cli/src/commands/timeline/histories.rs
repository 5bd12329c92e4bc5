//! The histories of the tables at a location, for `timeline` and `report`.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use lakemirror_engine::history::{PackedHistory, Query, State};
use lakemirror_engine::{Location, Problem, Reader, Table};

use super::runs::Runs;
use crate::app::App;
use crate::clock::now;
use crate::dates::{self, Span};
use crate::exit::{Failure, Result};
use crate::flags::Globs;
use crate::tables::{self, ANY_TABLE};

/// Each of them holds its whole history in memory, packed.
const PARALLEL_TABLES: usize = 8;

pub const TIME_ZONE: &str = "Times are as the writer's clock showed them, and are taken as UTC.";

#[derive(clap::Args)]
pub struct Selection {
    /// From the start of this month, day or moment: 2026-03, "1 March 2026", yesterday, 7d
    #[arg(long, value_name = "DATE", value_parser = date)]
    since: Option<Span>,

    /// To the end of this month, day or moment
    #[arg(long, value_name = "DATE", value_parser = date)]
    until: Option<Span>,

    #[command(flatten)]
    pub globs: Globs,
}

fn date(text: &str) -> std::result::Result<Span, String> {
    dates::parse(text, now())
}

pub struct Lake {
    pub location: Location,
    pub query: Query,
    pub tables: Vec<Table>,
    /// Folders that could not be searched.
    pub problems: Vec<Problem>,
    root: Reader,
}

pub struct TableHistory {
    /// Its path under the location, or the location's own last name.
    pub name: String,
    pub read: lakemirror_engine::Result<(PackedHistory, Runs)>,
}

impl Selection {
    pub async fn find(&self, app: &App, location: &str) -> Result<Lake> {
        if let (Some(since), Some(until)) = (self.since, self.until)
            && since.start >= until.end
        {
            let problem = Problem::invalid("--since", "it lies after --until", "Swap them");
            return Err(Failure::usage(problem));
        }
        let location = app.location(location)?;
        let filter = self.globs.filter()?;
        let root = app.reader(&location)?;
        let mut found = app.stateless.search(&root, &filter, &BTreeMap::new()).await;
        if found.tables.is_empty() {
            let nothing = || tables::nothing_found(&location, ANY_TABLE, self.globs.are_given());
            return Err(found.problems.pop().unwrap_or_else(nothing).into());
        }
        Ok(Lake {
            location,
            query: Query {
                since: self.since.map(|span| span.start),
                before: self.until.map(|span| span.end),
                kept: false,
            },
            tables: found.tables,
            problems: found.problems,
            root,
        })
    }
}

impl Lake {
    /// In the order of their paths, with the instants that the query covers and those that are
    /// still pending from before.
    pub fn histories<'a>(&'a self, app: &'a App) -> impl Stream<Item = TableHistory> + 'a {
        let reads = stream::iter(&self.tables).map(move |table| async move {
            let name = lakemirror_engine::fleet::table_name(&self.location, table);
            let read = self.read(app, table).await;
            TableHistory { name, read }
        });
        reads.buffered(PARALLEL_TABLES)
    }

    async fn read(
        &self,
        app: &App,
        table: &Table,
    ) -> lakemirror_engine::Result<(PackedHistory, Runs)> {
        let (format, reader) = (
            app.stateless.formats.named(&table.format)?,
            self.root.at(&table.path),
        );
        let mut history = format.packed_history(&reader, &self.query).await?;
        let mut runs = Runs::of(&history.instants);
        let whole = Query {
            kept: self.query.kept,
            ..Query::default()
        };
        // The other batches of a run may lie outside the dates.
        if whole != self.query && runs.any_unfinished() {
            runs = Runs::of(&format.packed_history(&reader, &whole).await?.instants);
        }
        let until_the_end = Query {
            since: None,
            ..self.query
        };
        history.instants.retain(|it| match it.head() {
            it if it.state == State::Completed => self.query.covers(it.started),
            it => until_the_end.covers(it.started),
        });
        Ok((history, runs))
    }

    /// `from 2026-03-01 00:00:00 to before 2026-04-01 00:00:00`, if dates were given.
    pub fn period(&self) -> Option<String> {
        let [since, before] =
            [self.query.since, self.query.before].map(|it| it.map(|it| it.format("%F %T")));
        match (since, before) {
            (Some(since), Some(before)) => Some(format!("from {since} to before {before}")),
            (Some(since), None) => Some(format!("from {since}")),
            (None, before) => before.map(|before| format!("before {before}")),
        }
    }
}
