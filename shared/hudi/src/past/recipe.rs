//! The objects of a table as of one commit, in the order in which they are written.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::Result;
use lakemirror_engine::location::join_key;
use lakemirror_engine::past::{Content, Holdings, Lack, Piece, Recipe};
use lakemirror_engine::reserved::fingerprint;

use super::commit::{Commit, File, moment};
use super::commit_file;
use super::ledger::Ledger;
use super::records::Records;
use super::side_files;
use super::slices::{Group, Slices};
use crate::table::data_file::{DataFile, split_folder};
use crate::table::layout::PROPERTIES;
use crate::table::metadata_table::Indexes;
use crate::table::properties::{Properties, PropertiesFile};
use crate::table::support::bootstrap_warning;
use crate::table::timeline::Action;

/// What a restored table has besides its data.
pub(super) struct Outline<'a> {
    /// Its timeline: an unbroken run of writes that ends at the cut, one of them with the schema.
    /// Hudi takes every file from before the run for committed.
    run: Vec<&'a Commit>,
    properties: &'a PropertiesFile,
}

/// `slices` are those of `lineage`, whose last commit is the cut.
pub(super) fn outline<'a>(
    ledger: &'a Ledger,
    records: &'a Records,
    lineage: &[usize],
    slices: &Slices,
) -> Result<Outline<'a>, Lack> {
    let newest_first = || lineage.iter().rev().map(|index| &ledger.commits[*index]);
    let cut = newest_first().next().ok_or("it has no commit")?;
    if let Some((_, cause)) = ledger
        .damage
        .as_ref()
        .filter(|(time, _)| *time <= cut.requested)
    {
        return Err(cause.clone());
    }
    if slices.tally.incomplete > 0 {
        return Err("files of it were removed, and the mirror does not keep them".to_owned());
    }
    let anchor = newest_first().find(|it| it.sets_schema).unwrap_or(cut);
    let first = std::cmp::min_by_key(anchor, cut, |it| &it.requested);
    let began = moment(&first.requested);
    let recent = newest_first().take_while(|it| it.completed >= began);
    let mut run: Vec<&Commit> = recent
        .filter(|it| it.requested >= first.requested)
        .collect();
    run.reverse();
    if let Some(unknown) = run.iter().find(|it| !it.is_recorded()) {
        return Err(format!(
            "the table's history lacks commit {}",
            unknown.requested
        ));
    }
    let fits = |properties: &Properties| {
        let has_logs = slices.tally.with_version_6_logs + slices.tally.with_version_8_logs > 0
            || run.iter().any(|it| it.action == Action::DeltaCommit);
        let reads_logs = match properties.version {
            ..8 => slices.tally.with_version_8_logs == 0,
            _ => slices.tally.with_version_6_logs == 0,
        };
        reads_logs
            && (properties.is_merge_on_read() || !has_logs)
            && run
                .iter()
                .all(|it| commit_file::can_write(it, &properties.layout))
    };
    let fitting = || {
        records
            .properties
            .iter()
            .filter(|it| fits(&it.file.properties))
    };
    let of_that_time = fitting().rfind(|it| it.saved.is_none_or(|saved| saved <= cut.completed));
    match of_that_time.or_else(|| fitting().next()) {
        Some(saved) => Ok(Outline {
            properties: &saved.file,
            run,
        }),
        None => Err(
            "the table's version or type was changed later, before the mirror first saw it"
                .to_owned(),
        ),
    }
}

pub(super) async fn of(
    ledger: &Ledger,
    records: &Records,
    holdings: &Holdings,
    lineage: &[usize],
) -> Result<Result<Recipe, Lack>> {
    let (slices, mut recipe) = (Slices::of(ledger, lineage)?, Recipe::default());
    let (mut folders, mut missing) = (BTreeSet::new(), None);
    let versions = slices.log_versions(ledger, lineage)?;
    slices.each_file(ledger, lineage, |group, file| {
        if file.is_change_data() {
            return;
        }
        let folder = split_folder(&file.key).0;
        if !folders.contains(folder) {
            folders.insert(folder.to_owned());
        }
        match data_piece(group, &file, &versions) {
            Some(piece) => recipe.add(&piece),
            None => missing = Some(file.key),
        }
    })?;
    drop(versions);
    let Outline { run, properties } = match (outline(ledger, records, lineage, &slices), missing) {
        (_, Some(key)) => {
            return Ok(Err(format!(
                "it needs {key}, which the mirror does not have"
            )));
        }
        (Err(lack), None) => return Ok(Err(lack)),
        (Ok(outline), None) => outline,
    };
    let PropertiesFile {
        fetched,
        properties,
    } = properties;
    for folder in folders {
        recipe.add(&side_files::partition_marker(holdings, &folder, &run)?);
    }
    let times: BTreeSet<&str> = lineage
        .iter()
        .map(|it| ledger.commits[*it].requested.as_str())
        .collect();
    let stood = |time: &str| {
        times.contains(time) || (!ledger.times.contains(time) && times.last() > Some(&time))
    };
    for piece in side_files::auxiliary(records, properties, &run, &stood) {
        recipe.add(&piece);
    }
    let reader = holdings.reader();
    for commit in &run {
        for piece in commit_file::pending(commit, records, &properties.layout) {
            recipe.add(&piece);
        }
        recipe.then(commit_file::completed(commit, &properties.layout, &reader).await?);
    }
    // A metadata table merges later commits, so the first writer builds a new one.
    let without_indexes = Indexes::default().written_into(&reader, &fetched.bytes)?;
    recipe.then(Piece::bytes(PROPERTIES, without_indexes));
    recipe.warnings.extend(bootstrap_warning(properties));
    Ok(Ok(recipe))
}

/// `versions` has those of the logs that get another name.
fn data_piece(group: &Group, file: &File, versions: &BTreeMap<u128, u32>) -> Option<Piece> {
    let copy = file.copy.clone()?;
    let log = DataFile::parse(&file.key).filter(|it| it.is_log);
    // Without its compaction, Hudi would not read a log that carries that time. So all logs go
    // under the slice's time, as `CompactionAdminClient` renames them when it unschedules one.
    let key = match log.and_then(|log| Some((log, versions.get(&fingerprint(&file.key))?))) {
        Some((log, version)) => {
            let time = group.slice.digits();
            join_key(
                log.folder,
                &format!(".{}_{time}.log.{version}_1-0-1", log.file_id),
            )
        }
        None => file.key.clone(),
    };
    let content = match log.is_some() && (1..copy.size).contains(&file.size) {
        true => Content::Start(copy, file.size),
        false => Content::Copy(copy),
    };
    Some(Piece { key, content })
}
