//! Partition markers. A folder without one is no partition to a reader that lists files.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::location::join_key;
use lakemirror_engine::verification::Fault::{Dangling, Extra, Missing};
use lakemirror_engine::verification::Verdict::{MirrorDamage, Note, SourceDamage};
use lakemirror_engine::verification::{KeyRange, Reason};
use lakemirror_engine::{Object, Reader, Result};

use super::judgement::{
    FileFault, FileFindings, Judgement, Mend, faulty, not_yet_copied, not_yet_removed,
};
use crate::diff::standing::Standing;
use crate::table::data_file::{DataFile, PARTITION_MARKER, is_partition_marker, split_folder};
use crate::table::files::FileIndex;
use crate::table::partition;
use crate::table::state::TableState;

const UNSEEN: &str = "without it, readers that list files miss this partition";
/// No instant records that (`RepairMigratePartitionMetaProcedure`), and readers take any format.
const CONVERTED: &str = "the source has changed the format of this partition's marker";

/// A marker that only the source has.
pub(super) async fn missing(
    standing: &Standing,
    source: &TableState,
    key: &str,
) -> Result<Judgement> {
    let (mirror, folder) = (&standing.mirror, split_folder(key).0);
    let has_files = match mirror.is_metadata_table() {
        true => standing.serves(key),
        false => {
            let files = data_files(&source.reader, folder).await?;
            let mut files = files.iter().filter_map(|it| DataFile::parse(&it.key));
            files.any(|file| mirror.counts(&file))
        }
    };
    // An empty index gets its marker with its first records.
    let may_be_new = standing.is_behind() || standing.is_writing();
    Ok(
        if has_files && !(mirror.is_metadata_table() && may_be_new) {
            match has_another_marker(&mirror.reader, key).await? {
                true => faulty(Note, Missing, CONVERTED, Mend::Copy),
                false => faulty(MirrorDamage, Missing, UNSEEN, Mend::Copy),
            }
        } else if standing.is_behind() {
            not_yet_copied()
        } else {
            Judgement::LeftBehind((Reason::Uncommitted, "no commit has files in its partition"))
        },
    )
}

/// A marker that only the mirror has. `findings` has judged the other objects of the range.
pub(super) async fn extra(
    standing: &Standing,
    source: &TableState,
    key: &str,
    index: &FileIndex<'_>,
    findings: &FileFindings<'_>,
) -> Result<Judgement> {
    if standing.awaits_undoing() || standing.awaits_cleaning() {
        return Ok(not_yet_removed());
    }
    let folder = split_folder(key).0;
    let originals = partition::objects(&source.reader, folder).await?;
    if let Some(successor) = originals.iter().find(|it| is_another_marker(it, key)) {
        let is_its_copy = |it: &FileFault| it.key == successor.key && it.mend == Mend::Copy;
        let is_succeeded = findings.faults.iter().any(is_its_copy)
            || has_another_marker(&standing.mirror.reader, key).await?;
        let mend = match is_succeeded {
            true => Mend::Remove,
            false => Mend::Nothing,
        };
        return Ok(faulty(Note, Extra, CONVERTED, mend));
    }
    if (originals.iter()).any(|it| DataFile::parse(&it.key).is_some()) {
        let detail = "the source has lost this partition's marker";
        return Ok(faulty(SourceDamage, Extra, detail, Mend::AcceptLoss));
    }
    let faults = findings.faults.iter();
    let mends: BTreeMap<&str, Mend> = faults.map(|it| (it.key.as_str(), it.mend)).collect();
    let files = data_files(&standing.mirror.reader, folder).await?;
    let mends: Vec<Option<&Mend>> = files.iter().map(|it| mends.get(it.key.as_str())).collect();
    // The marker goes only with the last of its files.
    let mend = if mends
        .iter()
        .any(|it| matches!(it, None | Some(Mend::Nothing)))
    {
        Mend::Nothing
    } else if mends.contains(&Some(&Mend::AcceptLoss)) {
        Mend::AcceptLoss
    } else if index.is_replaced_in(folder) {
        // No instant tells when a dropped folder goes, so its replacecommit's archival takes the rest.
        Mend::Nothing
    } else {
        Mend::Remove
    };
    Ok(faulty(
        Note,
        Extra,
        "the source no longer has this partition",
        mend,
    ))
}

/// Finds the markers that the range's named files need and that the mirror lacks, wherever they
/// sort.
pub(super) async fn find_needed(
    standing: &Standing,
    range: &KeyRange,
    index: &FileIndex<'_>,
    findings: &mut FileFindings<'_>,
) -> Result<()> {
    let mirror = &standing.mirror;
    let is_read = |key: &str| {
        standing.serves(key) && index.named(key).is_some() && !index.is_known_replaced(key)
    };
    let named = (range.pairs.iter()).filter(|pair| pair.mirror.is_some() && is_read(&pair.key));
    let folders: BTreeSet<String> = named
        .map(|it| partition::of(mirror.role, &it.key))
        .collect();
    for folder in &folders {
        let key = join_key(folder, PARTITION_MARKER);
        let is_listed = |suffix: &&str| {
            let pair = range.get(&format!("{key}{suffix}"));
            pair.is_some_and(|pair| pair.mirror.is_some())
        };
        if ["", ".parquet", ".orc"].iter().any(is_listed)
            || !partition::markers(&mirror.reader, [folder])
                .await?
                .is_empty()
        {
            continue;
        }
        let original = match &standing.source {
            Some(source) => partition::markers(&source.reader, [folder]).await?.pop(),
            None => None,
        };
        let key = original.as_ref().map_or(key, |it| it.key.clone());
        let judgement = match (&original, &standing.source) {
            (Some(_), _) => faulty(MirrorDamage, Missing, UNSEEN, Mend::Copy),
            // A clean of a dropped partition takes the marker and the files in any order.
            (None, Some(_)) if standing.awaits_cleaning() => continue,
            (None, Some(_)) => faulty(SourceDamage, Dangling, UNSEEN, Mend::Nothing),
            (None, None) => faulty(MirrorDamage, Dangling, UNSEEN, Mend::Nothing),
        };
        findings.faults.retain(|fault| fault.key != key);
        findings.left_behind.retain(|(object, _)| object.key != key);
        findings.add(&key, (None, None), judgement);
        if let Some(fault) = findings.faults.last_mut() {
            fault.original = original;
        }
    }
    Ok(())
}

async fn has_another_marker(table: &Reader, key: &str) -> Result<bool> {
    let markers = partition::markers(table, [&split_folder(key).0.to_owned()]).await?;
    Ok(markers.iter().any(|it| is_another_marker(it, key)))
}

fn is_another_marker(object: &Object, key: &str) -> bool {
    is_partition_marker(&object.key) && object.key != key
}

async fn data_files(table: &Reader, folder: &str) -> Result<Vec<Object>> {
    let mut objects = partition::objects(table, folder).await?;
    objects.retain(|object| DataFile::parse(&object.key).is_some());
    Ok(objects)
}
