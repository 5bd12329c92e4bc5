//! A view of a source and its mirror that is safe to plan from, though the source is moving.

use lakemirror_engine::{Depth, Fetched, Problem, Reader, Result};

use super::cursor::TimelineCursor;
use super::observation::{MirrorState, Observation};
use crate::table::layout::{Layout, PROPERTIES};
use crate::table::listing::{Listed, read_version_file};
use crate::table::properties::{PROPERTIES_LIMIT, Properties, PropertiesFile};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Instant, InstantFile, Timeline};

const ATTEMPTS: usize = 8;

impl MirrorState {
    pub async fn read(reader: &Reader, layout: &Layout, depth: Depth) -> Result<Self> {
        let counterpart = layout.counterpart();
        // A switch of layout that broke off leaves instants that no properties point to.
        let read_strays = async {
            match depth >= Depth::Full {
                true => Listed::read(reader, &counterpart).await.map(Some),
                false => Ok(None),
            }
        };
        let (file, mut listed, version_file, strays) = futures::try_join!(
            reader.read(PROPERTIES, PROPERTIES_LIMIT),
            Listed::read(reader, layout),
            read_version_file(reader, layout),
            read_strays
        )?;
        let properties = file
            .as_ref()
            .and_then(|file| Properties::parse(&file.bytes).ok());
        let left = match &properties {
            Some(own) if own.layout.instants_folder() != layout.instants_folder() => {
                Some(Listed::read(reader, &own.layout).await?)
            }
            None if strays.is_none() => Some(Listed::read(reader, &counterpart).await?),
            _ => strays,
        };
        for file in left.iter().flat_map(|left| left.timeline.files()) {
            listed.timeline.add(file.clone());
        }
        Ok(Self {
            reader: reader.clone(),
            file,
            properties,
            listed,
            version_file,
        })
    }
}

impl Observation {
    pub async fn observe(
        (source, mirror): (&Reader, &Reader),
        role: TableRole,
        cursor: TimelineCursor,
        depth: Depth,
    ) -> Result<Self> {
        let observed = Self::observe_beside((source, mirror), role, cursor, depth, |_, _| async {});
        Ok(observed.await?.0)
    }

    /// `meanwhile` starts once the source's timeline is listed, and runs while the listing is
    /// confirmed. It starts again with each new listing.
    pub async fn observe_beside<F: Future>(
        (source, mirror): (&Reader, &Reader),
        role: TableRole,
        cursor: TimelineCursor,
        depth: Depth,
        meanwhile: impl Fn(&Listed, &MirrorState) -> F,
    ) -> Result<(Self, F::Output)> {
        let mut before = (cursor.properties_etag.clone(), cursor.manifest_version);
        let mut layout = match &cursor.layout {
            Some(layout) => layout.clone(),
            None => {
                let file = whole_properties(source, mirror).await?;
                before.0 = Some(file.fetched.object.etag);
                file.properties.layout
            }
        };
        let mut mirror_view = None;
        for _ in 0..ATTEMPTS {
            let read_mirror = async {
                match mirror_view.take() {
                    Some(view) => Ok(view),
                    None => MirrorState::read(mirror, &layout, depth).await,
                }
            };
            let (listed, view) = futures::try_join!(Listed::read(source, &layout), read_mirror)?;
            let (listed, too_new) =
                relist_if_paged(source, &layout, listed, view.timeline()).await?;
            let list_other = async {
                if depth.is_resync() || !may_be_moving(&layout, &listed, &view) {
                    return None;
                }
                Some(Listed::read_with_properties(source, &layout.counterpart()).await)
            };
            let (confirmed, other, beside) = futures::join!(
                confirmation(source, mirror, &layout),
                list_other,
                meanwhile(&listed, &view)
            );
            let (file, version_file) = confirmed?;
            let (other, properties_then) = other.transpose()?.unzip();
            let table = TableState::new(source, role, file, listed, version_file);
            let after = (
                Some(table.file.fetched.object.etag.clone()),
                table.history_version(),
            );
            // A manifest is written after its files, so one moment's listing has all that it names.
            let lists_history =
                table.listed.snapshot && table.listed.manifests.contains_key(&after.1);
            let is_steady = after == before || (after.0 == before.0 && lists_history);
            // A change of layout may have ended, and left no moved file, before that was looked for.
            let is_steady = is_steady
                && match properties_then {
                    None => true,
                    Some(Some(it)) if it.etag == table.file.fetched.object.etag => true,
                    Some(_) => table.is_current().await?,
                };
            let starts_late = starts_after(table.timeline(), &too_new);
            if *table.layout() != layout {
                layout = table.layout().clone();
            } else if is_steady && !starts_late {
                let observed = Self {
                    moved_file: other
                        .and_then(|it| moved_file(&it, &table.listed, view.timeline())),
                    source: table,
                    too_new,
                    mirror: view,
                    depth,
                    cursor,
                };
                return Ok((observed, beside));
            } else {
                mirror_view = Some(view);
            }
            before = after;
        }
        Err(Problem::unavailable(
            source.location(),
            "its properties or history changed during every listing",
        ))
    }
}

/// Whether an archival between two listings may have taken every trusted commit before an instant
/// that is `too_new`. The table would seem empty, or readers would take that instant's files for
/// committed, as they are older than the first commit (`HoodieFileGroup.isFileSliceCommitted`).
fn starts_after(trusted: &Timeline, too_new: &Timeline) -> bool {
    let first_commit = trusted.completed().find(|it| it.id.action.is_write());
    let oldest = too_new.iter().next();
    oldest.is_some_and(|oldest| first_commit.is_none_or(|first| oldest.id < first.id))
}

/// Hudi moves instants to the other layout, file by file, before it changes the properties
/// (`SevenToEightUpgradeHandler`). Meanwhile the old folder looks like a timeline with holes.
fn may_be_moving(layout: &Layout, listed: &Listed, mirror: &MirrorState) -> bool {
    let lacks = |instant: &Instant| lacks(listed, instant);
    let mirrored = mirror.timeline();
    match layout {
        Layout::V1 { .. } => listed.has_v2_folder,
        Layout::V2 { .. } => {
            !mirror.is_table() || mirrored.last_commit().is_none() || mirrored.iter().any(lacks)
        }
    }
}

fn lacks(listed: &Listed, instant: &Instant) -> bool {
    let own = listed.timeline.get(&instant.id);
    own.is_none_or(|own| instant.is_completed() && !own.is_completed())
}

/// A file in the other layout's folder, of an instant that `listed` lacks.
pub(crate) fn moved_file(other: &Listed, listed: &Listed, mirrored: &Timeline) -> Option<String> {
    let last_write = listed.timeline.files().map(|it| it.object.modified).max();
    // Instants in the other layout's folder that are older than the last write are leftovers.
    let is_recent = |file: &InstantFile| Some(file.object.modified) >= last_write;
    let moved = other.timeline.iter().find(|instant| {
        lacks(listed, instant)
            && (mirrored.get(&instant.id).is_some() || instant.files.iter().any(is_recent))
    });
    let file = moved.and_then(|instant| instant.files.last());
    file.map(|file| file.object.key.clone())
}

/// Pages of a listing are no snapshot: an early one can show A pending, and a later one a B that
/// completed after A. So list again, and trust only completions that the first listing reached.
async fn relist_if_paged(
    source: &Reader,
    layout: &Layout,
    first: Listed,
    mirror: &Timeline,
) -> Result<(Listed, Timeline)> {
    let mut too_new = Timeline::default();
    let mut completed = first.timeline.completed();
    let nothing_new = completed.all(|instant| mirror.has_completed(&instant.id));
    drop(completed);
    if first.snapshot
        || (nothing_new
            && mirror
                .completed()
                .all(|it| first.timeline.has_completed(&it.id)))
    {
        return Ok((first, too_new));
    }
    let files = first.timeline.files().filter(|file| file.is_completed());
    let reached = files.map(completion).max();
    let (mut earlier, mut second) = (first, Listed::read(source, layout).await?);
    for _ in 0..ATTEMPTS {
        if !has_new_hole(&earlier.timeline, &second.timeline) {
            break;
        }
        earlier = std::mem::replace(&mut second, Listed::read(source, layout).await?);
    }
    second.timeline.retain_files(|file| {
        let is_trusted = !file.is_completed() || Some(completion(file)) <= reached;
        if !is_trusted {
            too_new.add(file.clone());
        }
        is_trusted
    });
    Ok((second, too_new))
}

/// An archival between two pages leaves old commits on the first, and takes the next from the second.
/// Readers would take the files of those for uncommitted.
fn has_new_hole(earlier: &Timeline, now: &Timeline) -> bool {
    let writes = earlier.completed().filter(|it| it.id.action.is_write());
    let stays = writes.map(|it| now.has_completed(&it.id));
    stays.skip_while(|stays| !stays).any(|stays| !stays)
}

fn completion(file: &InstantFile) -> (Option<String>, Option<lakemirror_engine::Time>) {
    let (named, modified, _) = file.completion_order();
    (named.map(str::to_owned), modified)
}

/// Read after the listing, so that history covers whatever the listing no longer has.
pub(crate) async fn confirmation(
    source: &Reader,
    mirror: &Reader,
    layout: &Layout,
) -> Result<(PropertiesFile, Option<Fetched>)> {
    futures::try_join!(
        whole_properties(source, mirror),
        read_version_file(source, layout)
    )
}

async fn whole_properties(source: &Reader, mirror: &Reader) -> Result<PropertiesFile> {
    let cause = match PropertiesFile::read(source).await? {
        Ok(file) => return Ok(file),
        Err(cause) => cause,
    };
    Err(match mirror.head(PROPERTIES).await? {
        Some(_) => lost_properties(source, &cause),
        None => Problem::invalid(
            source.url(PROPERTIES),
            format!("{cause}, and there is no whole backup"),
            "Put the file back, or exclude this folder if it is no table",
        ),
    })
}

pub(crate) fn lost_properties(source: &Reader, cause: &str) -> Problem {
    Problem::held(
        source.url(PROPERTIES),
        format!("source missing or damaged: {cause}, and there is no whole backup"),
        "The mirror keeps its last good copy: put that back in the source, or run `lakemirror pause` if the table was dropped",
    )
}

#[cfg(test)]
mod tests {
    use lakemirror_engine::{Object, Time};

    use super::*;
    use crate::table::timeline::InstantName;

    fn timeline(commits: &[u32]) -> Timeline {
        let mut timeline = Timeline::default();
        for commit in commits {
            let key = format!("2026010100000{commit}000.commit");
            let name = InstantName::parse(&key).unwrap();
            let object = Object {
                key,
                size: 1,
                etag: String::new(),
                modified: Time::UNIX_EPOCH,
            };
            timeline.add(InstantFile { name, object });
        }
        timeline
    }

    #[test]
    fn a_commit_that_is_too_new_needs_a_trusted_one_before_it() {
        assert!(starts_after(&timeline(&[]), &timeline(&[2])));
        assert!(starts_after(&timeline(&[3]), &timeline(&[2, 4])));
        assert!(!starts_after(&timeline(&[1, 3]), &timeline(&[2])));
        assert!(!starts_after(&timeline(&[]), &timeline(&[])));
    }

    #[test]
    fn only_a_commit_that_went_after_one_that_stayed_is_a_hole() {
        let earlier = timeline(&[1, 2, 3, 4]);
        assert!(has_new_hole(&earlier, &timeline(&[1, 4])));
        assert!(!has_new_hole(&earlier, &timeline(&[3, 4, 5])));
        assert!(!has_new_hole(&timeline(&[1, 4]), &timeline(&[1, 4])));
    }
}
