//! Whether the source is still the table that was mirrored.
//!
//! A table has no identity: Spark's overwrite and `TRUNCATE` delete the whole path and write the
//! same properties again (`HoodieSparkSqlWriter`, `TruncateHoodieTableCommand`).

use std::collections::BTreeSet;

use lakemirror_engine::{Fetched, Object, Problem, ProblemKind, Result};

use super::history::HistoryDiff;
use super::observation::Observation;
use crate::table::archive::Contents;
use crate::table::data_file::DataFile;
use crate::table::layout::{HistoryFileName, META, METADATA_TABLE, archive_number, file_name};
use crate::table::metadata_table::Indexes;
use crate::table::objects::first_objects;
use crate::table::timeline::{Instant, InstantFile, InstantName, is_initial};

/// For a source that lacks something which the mirror has, with no cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lineage {
    /// It has, archived or took back one of the mirror's instants.
    Same,
    Recreated,
    /// So it is if it stays as it is. The end of an `rm -r` looks the same for a moment.
    SeemsRecreated,
    /// Too little of it is left to tell, as during an `rm -r`.
    Unknown,
}

impl Lineage {
    pub(super) async fn of(observed: &Observation, shares_an_instant: bool) -> Result<Self> {
        if was_built_again(observed) {
            return Ok(Self::Recreated);
        }
        if shares_an_instant || keeps_its_properties(observed) {
            return Ok(Self::Same);
        }
        let has_completed = observed.source.timeline().completed().next().is_some();
        Ok(match has_completed {
            true if has_leftovers(observed).await? => Self::SeemsRecreated,
            true => Self::Recreated,
            false if was_emptied(observed).await? => Self::SeemsRecreated,
            false => Self::Unknown,
        })
    }
}

/// A restore may delete a metadata table, build it again, and then restore the new one. That
/// restore takes back the times of the old one's instants, which so look shared.
fn was_built_again(observed: &Observation) -> bool {
    let (source, mirror) = (&observed.source, observed.mirror.timeline());
    let first = source.timeline().completed().next();
    let Some(first) = first.filter(|it| source.is_metadata_table() && is_initial(&it.id.time))
    else {
        return false;
    };
    let copy = mirror.get(&first.id).and_then(Instant::completed);
    let originals = first.completed().into_iter();
    !originals.zip(copy).any(|(original, copy)| {
        original.object.key == copy.object.key && !original.object.may_differ_from(&copy.object)
    })
}

pub(super) fn recreated(observed: &Observation) -> Problem {
    Problem::new(
        ProblemKind::Recreated,
        observed.source.reader.location(),
        "the source was re-created: it has no instant in common with the mirror",
        "Run `lakemirror resync` to replace the replica, or `lakemirror promote` to keep it",
    )
}

/// The source has the very file that the mirror copied. Re-creating a table writes another.
pub(super) fn keeps_its_properties(observed: &Observation) -> bool {
    let original = &observed.source.file.fetched;
    // A replica's copy lists only the indexes that it has.
    let bare =
        |file: &Fetched| Indexes::default().written_into(&observed.source.reader, &file.bytes);
    observed.mirror.file.as_ref().is_some_and(|copy| {
        (copy.bytes == original.bytes || bare(copy).is_ok_and(|it| Ok(it) == bare(original)))
            && original.object.modified < copy.object.modified
    })
}

/// The mirror's instants that tell its lineage: the same table has each, or a record of its end.
fn lasting_instants(observed: &Observation) -> impl Iterator<Item = &Instant> {
    (observed.mirror.timeline().iter()).filter(|it| !it.goes_without_record())
}

/// The mirror shows no lasting instant, so nothing tells whether its properties are those of an
/// earlier table at this path.
pub(crate) fn may_be_another_empty_table(observed: &Observation) -> bool {
    let (source, mirror) = (&observed.source, &observed.mirror);
    let own = mirror.file.as_ref();
    // A change of layout that broke off leaves instants where readers do not look.
    let is_shown = |file: &InstantFile| {
        let mut layout = mirror.properties.iter().map(|it| &it.layout);
        file.is_completed() && layout.all(|it| it.is_v1() == file.name.completion.is_none())
    };
    !lasting_instants(observed).any(|it| it.files.iter().any(is_shown))
        && own.is_some_and(|own| own.bytes != source.file.fetched.bytes)
}

/// Whether the next commit must not be read under the mirror's present properties: they may be
/// another table's, or the source became merge-on-read in place, as `table change-table-type` in
/// Hudi's CLI does it. Readers of a copy-on-write table pass over deltacommits.
pub(crate) fn needs_properties_first(observed: &Observation) -> bool {
    let own = observed.mirror.properties.as_ref();
    let was_copy_on_write = own.is_some_and(|it| !it.is_merge_on_read());
    may_be_another_empty_table(observed)
        || (was_copy_on_write && observed.source.properties().is_merge_on_read())
}

/// The source has new properties, and nothing from the time of the mirror's instants. An `rm -r`
/// writes no properties, and one that only follows a change of them leaves old files until its end.
async fn was_emptied(observed: &Observation) -> Result<bool> {
    let (source, mirror) = (&observed.source, &observed.mirror);
    let original = &source.file.fetched.object;
    let has_new_properties = mirror.file.as_ref().is_some_and(|copy| {
        let etag = observed.cursor.properties_etag.as_ref();
        original.modified > copy.object.modified || etag.is_some_and(|it| *it != original.etag)
    });
    let newest = mirror.timeline().iter().next_back().map(|it| &it.id.time);
    let is_old = |time: &str| !is_initial(time) && newest.is_some_and(|it| time <= it.as_str());
    if source.is_metadata_table()
        || source.file.is_backup()
        || !has_new_properties
        || source.timeline().iter().any(|it| is_old(&it.id.time))
    {
        return Ok(false);
    }
    let is_old_file = |object: &Object| is_history_file(object) || has_time(object, is_old);
    Ok(!first_objects(&source.reader).await?.iter().any(is_old_file))
}

/// The source still has a file of one of the mirror's instants. Spark's overwrite leaves none.
async fn has_leftovers(observed: &Observation) -> Result<bool> {
    let (source, mirror) = (&observed.source, observed.mirror.timeline());
    if source.is_metadata_table() {
        return Ok(false);
    }
    let is_mirrored = |time: &str| !is_initial(time) && mirror.at(time).next().is_some();
    Ok((first_objects(&source.reader).await?.iter()).any(|object| has_time(object, is_mirrored)))
}

/// Of a data file or an instant. The metadata table's have the times of the data table's.
fn has_time(object: &Object, is_wanted: impl Fn(&str) -> bool) -> bool {
    InstantName::parse(file_name(&object.key)).is_some_and(|it| is_wanted(&it.requested))
        || DataFile::parse(&object.key).is_some_and(|it| is_wanted(it.time))
}

fn is_history_file(object: &Object) -> bool {
    let name = file_name(&object.key);
    archive_number(name).is_some() || HistoryFileName::parse(name).is_some()
}

/// A first copy that broke off before any lasting instant has only history to show its lineage.
/// Returns a history file of the mirror whose instants the source never had.
pub(super) async fn foreign_history(
    observed: &Observation,
    history: &mut HistoryDiff,
) -> Result<Option<Object>> {
    let (source, mirror) = (&observed.source, &observed.mirror);
    if lasting_instants(observed).next().is_some() {
        return Ok(None);
    }
    let mut copies = mirror.reader.objects(META).await?.into_iter();
    let Some(copy) = copies.find(|it| is_history_file(it) && !it.key.starts_with(METADATA_TABLE))
    else {
        return Ok(None);
    };
    let original = source.reader.head(&copy.key).await?;
    if original.is_some_and(|original| !original.may_differ_from(&copy)) {
        return Ok(None);
    }
    let Ok(contents) = Contents::read(&mirror.reader, &copy.key).await? else {
        return Ok(None);
    };
    let times = contents.archived.keys().map(String::as_str);
    let first: BTreeSet<&str> = times.filter(|time| !is_initial(time)).take(1).collect();
    Ok((!history.mentions_all(observed, &first).await?).then_some(copy))
}
