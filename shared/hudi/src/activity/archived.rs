//! Instants in V1 archive files and V2 history files.

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt};
use lakemirror_avro::{Leaf, Malformed};
use lakemirror_engine::history::{Query, parse_digits};
use lakemirror_engine::reader::PARALLEL_READS;
use lakemirror_engine::{ProblemKind, Reader, Result, Time};

use super::merge::{self, Merged, damaged};
use super::summarize::Summary;
use crate::table::archive::{self, ArchivedInstant, Visitor};
use crate::table::instant::Unreadable;
use crate::table::layout::{HistoryFileName, Key, Layout, file_name};
use crate::table::listing::{Listed, list_archives, read_version_file};
use crate::table::manifest::Manifest;
use crate::table::properties::PropertiesFile;
use crate::table::timeline::Action;

/// Hudi may merge history files between the reading of a manifest and of its files.
const LOOKS: usize = 3;
/// More than a writer's clock can differ from the store's, whatever its time zone.
const CLOCK_SLACK: TimeDelta = TimeDelta::days(1);

/// Its key, and the key that Hudi gave it, which differs for a file that was set aside.
pub(super) type File = (String, String);

pub(super) async fn read(
    table: &Reader,
    layouts: &[Layout],
    properties: Option<&PropertiesFile>,
    query: &Query,
) -> Result<Merged> {
    let mut archives = Vec::new();
    for layout in layouts {
        archives.extend(list_archives(table, layout).await?);
    }
    let upgraded_by = upgraded_by(properties, !archives.is_empty());
    // An archive holds nothing from after it was written.
    archives.retain(|archive| query.overlaps(Time::MIN_UTC, archive.modified + CLOCK_SLACK));
    let archives: Vec<File> = archives
        .into_iter()
        .map(|it| (it.key.clone(), it.key))
        .collect();

    let mut merged = Merged::default();
    for layout in layouts {
        merged.absorb(match layout {
            Layout::V1 { .. } => read_files(table, &archives, query).await?,
            Layout::V2 { .. } => read_history(table, layout, upgraded_by, query).await?,
        });
    }
    for key in std::mem::take(&mut merged.gone) {
        merged.damage.push(damaged(table, &key, "it is missing"));
    }
    Ok(merged)
}

/// A moment after any upgrade from layout V1, which writes the properties last.
fn upgraded_by(properties: Option<&PropertiesFile>, has_archives: bool) -> Option<Time> {
    let Some(file) = properties.filter(|file| !file.properties.layout.is_v1()) else {
        return Some(Time::MAX_UTC);
    };
    let initial = file.properties.get("hoodie.table.initial.version");
    let began_as_v1 = initial
        .and_then(|it| it.parse::<u32>().ok())
        .is_some_and(|it| it < 8);
    (began_as_v1 || has_archives).then(|| file.fetched.object.modified + CLOCK_SLACK)
}

/// An upgrade names a file by its first and last row, which are in no order, and a merge of such
/// files inherits the fault. So a name bounds only the instants from after the upgrade.
fn may_hold(name: &HistoryFileName, upgraded_by: Option<Time>, query: &Query) -> bool {
    let oldest = parse_digits(&name.oldest).unwrap_or(Time::MIN_UTC);
    let newest = parse_digits(&name.newest).unwrap_or(Time::MAX_UTC);
    match upgraded_by.filter(|upgrade| oldest <= *upgrade) {
        Some(upgrade) => query.overlaps(Time::MIN_UTC, newest.max(upgrade)),
        None => query.overlaps(oldest, newest),
    }
}

async fn read_history(
    table: &Reader,
    layout: &Layout,
    upgraded_by: Option<Time>,
    query: &Query,
) -> Result<Merged> {
    let mut merged = Merged::default();
    for _ in 0..LOOKS {
        let mut look = Merged::default();
        let mut keys = live_files(table, layout, &mut look).await?;
        keys.retain(|key| {
            HistoryFileName::parse(file_name(key))
                .is_none_or(|name| may_hold(&name, upgraded_by, query))
        });
        let files: Vec<File> = keys.into_iter().map(|key| (key.clone(), key)).collect();
        merged = read_files(table, &files, query).await?;
        merged.absorb(look);
        if merged.gone.is_empty() {
            break;
        }
    }
    Ok(merged)
}

/// The files of the live manifest, or all there are if it cannot be read.
async fn live_files(table: &Reader, layout: &Layout, merged: &mut Merged) -> Result<Vec<String>> {
    let (version_file, objects) = futures::try_join!(
        read_version_file(table, layout),
        table.objects(layout.history_folder())
    )?;
    let mut listed = Listed::default();
    for object in objects {
        match layout.classify(&object.key) {
            Key::Manifest(version) => drop(listed.manifests.insert(version, object)),
            Key::HistoryFile(_) => drop(listed.history_files.insert(object.key.clone(), object)),
            _ => {}
        }
    }
    let version = listed.live_version(version_file.as_ref());
    if version > 0 {
        match Manifest::read(table, layout, version).await {
            Ok(Some(manifest)) => return Ok(manifest.files.into_iter().map(|it| it.key).collect()),
            Ok(None) => merged.gone.push(layout.manifest_key(version)),
            Err(problem) if problem.kind == ProblemKind::Invalid => merged.damage.push(problem),
            Err(problem) => return Err(problem),
        }
    }
    Ok(listed.history_files.into_keys().collect())
}

pub(super) async fn read_files(table: &Reader, files: &[File], query: &Query) -> Result<Merged> {
    let mut reads = Vec::new();
    for file in files {
        reads.push(read_file(table, file, query));
    }
    let mut reads = futures::stream::iter(reads).buffered(PARALLEL_READS);
    let mut merged = Merged::default();
    while let Some(read) = reads.try_next().await? {
        merged.absorb(read);
    }
    Ok(merged)
}

async fn read_file(table: &Reader, (key, name): &File, query: &Query) -> Result<Merged> {
    let mut reading = Reading {
        query,
        summary: Summary::default(),
        merged: Merged::default(),
        faults: Vec::new(),
    };
    match archive::visit(table, key, name, &mut reading).await? {
        Ok(()) => {}
        Err(Unreadable::Gone) => reading.merged.gone.push(key.clone()),
        Err(Unreadable::Malformed(cause)) => reading.faults.push(cause),
    }
    let (mut merged, faults) = (reading.merged, reading.faults.into_iter());
    merged
        .damage
        .extend(faults.map(|cause| damaged(table, key, cause)));
    Ok(merged)
}

struct Reading<'q> {
    query: &'q Query,
    summary: Summary,
    merged: Merged,
    faults: Vec<Malformed>,
}

impl Visitor for Reading<'_> {
    fn wants(&self, requested: &str, action: &Action) -> bool {
        !matches!(action, Action::Unknown(_)) && self.query.covers(parse_digits(requested))
    }

    fn leaf(&mut self, path: &[&str], leaf: Leaf<'_>) {
        self.summary.visit(path, leaf);
    }

    fn end(&mut self, archived: &ArchivedInstant<'_>, content: Option<Result<(), Malformed>>) {
        let summary = std::mem::take(&mut self.summary);
        let mut instant = merge::named(archived.requested, &archived.action, archived.state);
        if !self.query.covers(instant.started) {
            return;
        }
        instant.archived = true;
        instant.completed = archived.completion.map(str::to_owned);
        match content {
            Some(Ok(())) => summary.fill(&mut instant),
            Some(Err(cause)) => {
                instant.damaged = true;
                let time = archived.requested;
                let fault = format!("the metadata of {time} is unreadable, as {cause}");
                self.faults.push(Malformed(fault));
            }
            None => {}
        }
        self.merged.add(instant);
    }
}
