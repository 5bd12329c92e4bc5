//! Instants in V1 archive files and V2 history files.

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt};
use lakemirror_engine::history::{Query, State, parse_digits};
use lakemirror_engine::reader::PARALLEL_READS;
use lakemirror_engine::{ProblemKind, Reader, Result, Spooled, Time};

use super::gather::Gatherer;
use super::ledger::{self, Ledger};
use super::{bare, damaged};
use crate::Malformed;
use crate::document::{self, Leaf};
use crate::history::manifest::Manifest;
use crate::history::{archive, rows};
use crate::layout::{HistoryFileName, Key, Layout, file_name};
use crate::listing::{Listed, list_archives, read_version_file};
use crate::properties::PropertiesFile;
use crate::timeline::Action;

/// Hudi may merge history files between the reading of a manifest and of its files.
const LOOKS: usize = 3;
/// More than a writer's clock can differ from the store's, whatever its time zone.
const CLOCK_SLACK: TimeDelta = TimeDelta::days(1);

/// By key.
pub(super) enum File {
    Archive(String),
    Parquet(String),
}

pub(super) async fn read(
    table: &Reader,
    layouts: &[Layout],
    properties: Option<&PropertiesFile>,
    query: &Query,
) -> Result<Ledger> {
    let mut archives = Vec::new();
    for layout in layouts {
        archives.extend(list_archives(table, layout).await?);
    }
    let upgraded_by = upgraded_by(properties, !archives.is_empty());
    // An archive holds nothing from after it was written.
    archives.retain(|archive| query.overlaps(Time::MIN_UTC, archive.modified + CLOCK_SLACK));
    let archives: Vec<File> = archives
        .into_iter()
        .map(|it| File::Archive(it.key))
        .collect();

    let mut ledger = Ledger::default();
    for layout in layouts {
        ledger.absorb(match layout {
            Layout::V1 { .. } => read_files(table, &archives, query).await?,
            Layout::V2 { .. } => read_history(table, layout, upgraded_by, query).await?,
        });
    }
    for key in std::mem::take(&mut ledger.gone) {
        ledger.damage.push(damaged(table, &key, "it is missing"));
    }
    Ok(ledger)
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
) -> Result<Ledger> {
    let mut ledger = Ledger::default();
    for _ in 0..LOOKS {
        let mut look = Ledger::default();
        let mut keys = live_files(table, layout, &mut look).await?;
        keys.retain(|key| {
            HistoryFileName::parse(file_name(key))
                .is_none_or(|name| may_hold(&name, upgraded_by, query))
        });
        let files: Vec<File> = keys.into_iter().map(File::Parquet).collect();
        ledger = read_files(table, &files, query).await?;
        ledger.absorb(look);
        if ledger.gone.is_empty() {
            break;
        }
    }
    Ok(ledger)
}

/// The files of the live manifest, or all there are if it cannot be read.
async fn live_files(table: &Reader, layout: &Layout, ledger: &mut Ledger) -> Result<Vec<String>> {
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
            Ok(None) => ledger.gone.push(layout.manifest_key(version)),
            Err(problem) if problem.kind == ProblemKind::Invalid => ledger.damage.push(problem),
            Err(problem) => return Err(problem),
        }
    }
    Ok(listed.history_files.into_keys().collect())
}

pub(super) async fn read_files(table: &Reader, files: &[File], query: &Query) -> Result<Ledger> {
    let mut reads = Vec::new();
    for file in files {
        reads.push(read_file(table, file, query));
    }
    let mut reads = futures::stream::iter(reads).buffered(PARALLEL_READS);
    let mut ledger = Ledger::default();
    while let Some(read) = reads.try_next().await? {
        ledger.absorb(read);
    }
    Ok(ledger)
}

async fn read_file(table: &Reader, file: &File, query: &Query) -> Result<Ledger> {
    let (File::Archive(key) | File::Parquet(key)) = file;
    let mut ledger = Ledger::default();
    let Some(spooled) = table.spool(key).await? else {
        ledger.gone.push(key.clone());
        return Ok(ledger);
    };
    let mut faults = Vec::new();
    let read = match file {
        File::Archive(_) => decode_archive(spooled, query, &mut ledger),
        File::Parquet(_) => decode_parquet(spooled, query, &mut ledger, &mut faults),
    };
    let faults = faults.into_iter().chain(read.err());
    ledger
        .damage
        .extend(faults.map(|cause| damaged(table, key, cause)));
    Ok(ledger)
}

/// One state of one instant.
#[derive(Default)]
struct ArchiveRecord {
    requested: String,
    action: String,
    state: State,
    transition: Option<String>,
    content: Option<Gatherer>,
}

fn decode_archive(file: Spooled, query: &Query, ledger: &mut Ledger) -> Result<(), Malformed> {
    let mut record = ArchiveRecord::default();
    archive::walk(file.into_read(), &mut |path, leaf| match (path, leaf) {
        (["commitTime"], Leaf::Text(time)) => time.clone_into(&mut record.requested),
        (["actionType"], Leaf::Text(action)) => action.clone_into(&mut record.action),
        (["actionState"], Leaf::Text("REQUESTED")) => record.state = State::Requested,
        (["actionState"], Leaf::Text("INFLIGHT")) => record.state = State::Inflight,
        (["stateTransitionTime"], Leaf::Text(time)) => record.transition = Some(time.to_owned()),
        ([_metadata, inner @ ..], _) if !inner.is_empty() => {
            record.content.get_or_insert_default().visit(inner, leaf);
        }
        ([], Leaf::End) => {
            let record = std::mem::take(&mut record);
            let action = Action::parse(&record.action);
            let mut instant = ledger::named(&record.requested, &action, record.state);
            instant.archived = true;
            instant.completed = record
                .transition
                .filter(|_| record.state == State::Completed);
            if query.covers(instant.started) {
                record
                    .content
                    .into_iter()
                    .for_each(|it| it.fill(&mut instant));
                ledger.add(instant);
            }
        }
        _ => {}
    })
}

fn decode_parquet(
    file: Spooled,
    query: &Query,
    ledger: &mut Ledger,
    faults: &mut Vec<Malformed>,
) -> Result<(), Malformed> {
    let is_wanted = |requested: &str, _: &str| query.covers(parse_digits(requested));
    rows::read(file, &is_wanted, &mut |row| {
        let action = Action::parse(row.action);
        let mut instant = ledger::named(row.requested, &action, State::Completed);
        if !query.covers(instant.started) {
            return;
        }
        instant.archived = true;
        instant.completed = row.completion.map(str::to_owned);
        if let Some(metadata) = row
            .metadata
            .filter(|_| !matches!(action, Action::Unknown(_)))
        {
            let mut gatherer = Gatherer::default();
            let visit = &mut |path: &[&str], leaf: Leaf<'_>| gatherer.visit(path, leaf);
            let walked = match metadata {
                [] | [b'O' | b'{', ..] => document::walk(metadata, visit),
                _ => bare::walk(&action, metadata, visit),
            };
            match walked {
                Ok(()) => gatherer.fill(&mut instant),
                Err(cause) => {
                    instant.damaged = true;
                    let time = row.requested;
                    faults.push(Malformed(format!(
                        "the metadata of {time} is unreadable, as {cause}"
                    )));
                }
            }
        }
        ledger.add(instant);
    })
}
