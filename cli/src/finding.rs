//! Which tables a run covers: those in the source, and those that only the mirror still has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use lakemirror_engine::discovery::{Found, Search, Terms};
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{
    Checkpoint, Depth, Location, Marker, Problem, Reader, Request, Result, Subscription, Table,
    TableState,
};

use crate::app::App;
use crate::locations::without_links;

/// Reads in flight when many tables are looked at.
pub const PARALLEL_TABLES: usize = 32;

pub const ANY_TABLE: &str = "Hudi or Paimon table";

/// One table, with the rules for mirroring it.
#[derive(Clone)]
pub struct Target {
    pub subscription: Arc<Subscription>,
    pub table: Table,
}

impl Target {
    pub fn request(&self, depth: Depth) -> Request<'_> {
        Request::new(&self.subscription, &self.table, depth)
    }

    pub fn source(&self) -> Location {
        self.subscription.source.join(&self.table.path)
    }

    pub fn mirror(&self) -> Location {
        self.subscription.mirror.join(&self.table.path)
    }

    fn source_reader(&self, app: &App) -> Result<Reader> {
        Ok(app.reader(&self.subscription.source)?.at(&self.table.path))
    }

    pub fn name(&self) -> String {
        table_name(&self.subscription.source, &self.table)
    }

    /// Whether the source is as the pass that left `checkpoint` saw it. It takes few requests.
    pub async fn is_unchanged(&self, app: &App, checkpoint: &Checkpoint) -> Result<bool> {
        let (format, source) = (
            app.formats.named(&self.table.format)?,
            self.source_reader(app)?,
        );
        format
            .is_unchanged(&source, self.subscription.scope, &checkpoint.cursor)
            .await
    }

    /// The format that the source has now.
    pub async fn detect(&self, app: &App) -> Result<Option<&'static str>> {
        let source = self.source_reader(app)?;
        let page = source.page(&ListRequest::delimited("")).await?;
        app.formats.detect(&source, &page).await
    }
}

/// Whether the record is of a table that goes from this source to this mirror.
pub fn covers(subscription: &Subscription, record: &TableRecord) -> bool {
    let path = subscription.mirror.relative(&record.mirror);
    path.is_some_and(|path| record.checkpoint.source == Some(subscription.source.join(path)))
}

/// The tables at or under `root`. Those in `known`, formats by path, are not listed again.
pub async fn search(
    app: &App,
    root: &Reader,
    filter: &Filter,
    known: &BTreeMap<String, String>,
) -> Found {
    let formats = &app.formats;
    Search::run(&Terms {
        root,
        formats,
        filter,
        known,
    })
    .await
}

/// The tables in a subscription's source.
pub async fn in_source(
    app: &App,
    subscription: &Subscription,
    known: &BTreeMap<String, String>,
) -> Result<Found> {
    let root = app.reader(&subscription.source)?;
    let mut found = search(app, &root, &subscription.filter()?, known).await;
    found.tables.retain(|table| {
        let checked = match known.contains_key(&table.path) {
            true => Ok(()),
            false => check_links(subscription, table),
        };
        checked.map_err(|it| found.problems.push(it)).is_ok()
    });
    Ok(found)
}

/// Roots that do not overlap may still meet through a link below the source.
fn check_links(subscription: &Subscription, table: &Table) -> Result<()> {
    let source = subscription.source.join(&table.path);
    let real = without_links(&source)?;
    match real.overlaps(&subscription.mirror) {
        false => Ok(()),
        true => Err(Problem::refused(
            source,
            format!("it is a link to {real}, which overlaps the mirror"),
            "Remove the link, leave it out with --exclude, or choose another mirror",
        )),
    }
}

/// What `sync` and `watch` begin with.
pub struct Survey {
    /// Sorted by path. A table that the source lost is among them, so that its pass holds it.
    pub tables: Vec<Table>,
    pub problems: Vec<Problem>,
    /// Mirrors that the state knows, of tables that neither side has.
    pub gone: Vec<Location>,
}

/// The tables that the last run left in sync. Their passes need not wait for a survey.
pub fn last_in_sync(subscription: &Subscription, records: &[TableRecord]) -> Result<Vec<Table>> {
    let filter = subscription.filter()?;
    let table = |record: &TableRecord| {
        let table = Table {
            path: subscription.mirror.relative(&record.mirror)?.to_owned(),
            format: record.checkpoint.format.clone()?,
        };
        let is_ready = record.state() == TableState::InSync
            && covers(subscription, record)
            && filter.accepts(&table.path)
            && check_links(subscription, &table).is_ok();
        is_ready.then_some(table)
    };
    Ok(records.iter().filter_map(table).collect())
}

/// `records` are all that the state holds.
pub async fn survey(
    app: &App,
    records: &[TableRecord],
    subscription: &Subscription,
) -> Result<Survey> {
    let Found {
        mut tables,
        mut problems,
    } = in_source(app, subscription, &BTreeMap::new()).await?;
    let present = tables.iter().map(|it| (it.path.clone(), it.format.clone()));
    let present: BTreeMap<String, String> = present.collect();
    let (root, filter) = (
        app.mirror_reader(&subscription.mirror)?,
        subscription.filter()?,
    );

    let (id, mut seen_before) = (Some(subscription.id()), false);
    let mut recorded = BTreeSet::new();
    for record in records {
        if let Some(path) = subscription.mirror.relative(&record.mirror)
            && covers(subscription, record)
            && filter.accepts(path)
        {
            seen_before |= record.checkpoint.subscription == id;
            recorded.insert(path.to_owned());
        }
    }
    let mut missing = recorded.clone();
    // The mirror may share its root with much else, so it is searched only if the state cannot tell.
    if !seen_before {
        let in_mirror = search(app, &root, &filter, &present).await;
        missing.extend(in_mirror.tables.into_iter().map(|it| it.path));
        for problem in in_mirror.problems {
            app.output.warning(format_args!(
                "not searched for tables that the source has lost: {problem}"
            ));
        }
    }
    missing.retain(|path| !present.contains_key(path));

    let mut gone = Vec::new();
    for (path, marker) in read_markers(&root, missing).await {
        match marker {
            Ok(Some(Marker { source, format, .. }))
                if source == subscription.source.join(&path) =>
            {
                tables.push(Table { path, format });
            }
            Ok(None) if recorded.contains(&path) => gone.push(subscription.mirror.join(&path)),
            Ok(_) => {}
            Err(problem) => problems.push(problem),
        }
    }
    // Where a search failed, a table that was not found may still be there.
    gone.retain(|_| problems.is_empty());
    tables.sort();
    Ok(Survey {
        tables,
        problems,
        gone,
    })
}

/// Each path under `root` with its marker.
pub async fn read_markers(
    root: &Reader,
    paths: impl IntoIterator<Item = String>,
) -> Vec<(String, Result<Option<Marker>>)> {
    let reads = stream::iter(paths).map(|path| async move {
        let stored = Marker::read(&root.at(&path)).await;
        (path, stored.map(|stored| stored.map(|it| it.marker)))
    });
    reads.buffered(PARALLEL_TABLES).collect().await
}

/// `what` is the kind of table that was looked for.
pub fn nothing_found(root: &Location, what: &str, has_globs: bool) -> Problem {
    match has_globs {
        false => Problem::invalid(
            root,
            format!("no {what} was found there"),
            "Give a table's own folder or prefix, or one above tables",
        ),
        true => Problem::invalid(
            root,
            format!("no {what} there passes --include and --exclude"),
            "Write the globs for a table's path under this location, such as `sales/*`",
        ),
    }
}

/// Its path under `root`, or the root's own last name.
pub fn table_name(root: &Location, table: &Table) -> String {
    match table.path.as_str() {
        "" => root.to_string().rsplit('/').take(1).collect(),
        path => path.to_owned(),
    }
}
