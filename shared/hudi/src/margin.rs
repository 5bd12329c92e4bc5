//! How far a replica can fall behind before the source's cleaner or archiver passes it.

use chrono::TimeDelta;
use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::history::parse_digits;
use lakemirror_engine::margin::{Margin, Removal};
use lakemirror_engine::{Reader, Result, Time};

use crate::table::data_file::DataFile;
use crate::table::instant::walk_file;
use crate::table::layout::Layout;
use crate::table::listing::{Listed, list_archives};
use crate::table::properties::PropertiesFile;
use crate::table::timeline::{Action, InstantFile, Timeline};

/// An older clean is read only if the later ones are damaged or name no commit.
const CLEANS_READ: usize = 3;

/// What one removal left: every commit from `oldest` on, at a time when `newest` was the last.
struct Left {
    removal: Removal,
    oldest: Time,
    newest: Time,
    /// It goes by the age of commits. Most removals go by their number.
    is_timed: bool,
}

pub(crate) async fn margin(source: &Reader, last_mirrored: &str) -> Result<Option<Margin>> {
    let Ok(file) = PropertiesFile::read(source).await? else {
        return Ok(None);
    };
    let layout = &file.properties.layout;
    let listed = Listed::read(source, layout).await?;
    let commits = Commits::of(&listed.timeline);
    // Archival does not pass the commit that the cleaner retains, so a cleaner always comes first.
    let left = match by_cleaning(source, &listed.timeline, &commits).await? {
        Some(left) => Some(left),
        None => by_archival(source, layout, &listed, &commits).await?,
    };
    Ok(left.and_then(|left| {
        let (mirrored, newest) = (parse_digits(last_mirrored)?, commits.times().next_back()?);
        let first_lacking = match commits.start() {
            Some(start) if start <= mirrored => commits.after(mirrored).unwrap_or(newest),
            // The commit that followed may be archived too.
            _ => mirrored,
        };
        // A night without commits brings a counted removal no nearer, and moves it no further off.
        let pace = commits.pace()?;
        let span = |from: Time, to: Time| match left.is_timed {
            true => Some(to - from),
            false => {
                let count = commits.times().filter(|it| from < *it && *it <= to).count();
                pace.checked_mul(count.try_into().ok()?)
            }
        };
        let retention = span(left.oldest, left.newest)?;
        Some(Margin::new(
            left.removal,
            retention,
            span(first_lacking, newest)?,
        ))
    }))
}

async fn by_cleaning(
    source: &Reader,
    timeline: &Timeline,
    commits: &Commits<'_>,
) -> Result<Option<Left>> {
    let cleans = (timeline.completed().rev()).filter(|it| it.id.action == Action::Clean);
    let cleans: Vec<&InstantFile> = (cleans.filter_map(|it| it.completed()))
        .take(CLEANS_READ)
        .collect();
    for clean in cleans {
        let (mut retained, mut youngest_deleted, mut is_timed) = (None, None, false);
        let read = walk_file(source, &clean.object.key, |path, leaf| match (path, leaf) {
            (["earliestCommitToRetain"], Leaf::Text(time)) => retained = parse_digits(time),
            (["partitionMetadata", _, "policy"], Leaf::Text(policy)) => {
                is_timed = policy == "KEEP_LATEST_BY_HOURS";
            }
            (["partitionMetadata", _, "deletePathPatterns", ITEM], Leaf::Text(name)) => {
                let written = DataFile::parse(name).and_then(|file| parse_digits(file.time));
                youngest_deleted = youngest_deleted.max(written);
            }
            _ => {}
        });
        if read.await?.is_err() {
            continue;
        }
        let oldest = match retained {
            // `CleanPlanner` also keeps each file's last version from before that commit.
            Some(retained) => commits
                .times()
                .rfind(|it| *it < retained)
                .or(Some(retained)),
            // The policy KEEP_LATEST_FILE_VERSIONS names no commit to retain.
            None => youngest_deleted.and_then(|time| commits.after(time)),
        };
        let began = parse_digits(&clean.name.requested);
        let newest = commits.times().rfind(|time| Some(*time) <= began);
        if let Some((oldest, newest)) = oldest.zip(newest) {
            return Ok(Some(Left {
                removal: Removal::Cleaning,
                oldest,
                newest,
                is_timed,
            }));
        }
    }
    Ok(None)
}

/// The active timeline is at its shortest just after an archival.
async fn by_archival(
    source: &Reader,
    layout: &Layout,
    listed: &Listed,
    commits: &Commits<'_>,
) -> Result<Option<Left>> {
    let archives = list_archives(source, layout).await?;
    let written = archives.iter().chain(listed.manifests.values());
    let Some(archived) = written.map(|it| it.modified).max() else {
        return Ok(None);
    };
    let before = (commits.all.iter()).rfind(|(_, file)| file.object.modified <= archived);
    let newest = before.or(commits.all.last()).map(|(time, _)| *time);
    Ok(commits.start().zip(newest).map(|(oldest, newest)| Left {
        removal: Removal::Archival,
        oldest,
        newest,
        is_timed: false,
    }))
}

/// The completed writes of an active timeline, oldest first, by the writer's clock.
struct Commits<'t> {
    all: Vec<(Time, &'t InstantFile)>,
    timeline: &'t Timeline,
}

impl<'t> Commits<'t> {
    fn of(timeline: &'t Timeline) -> Self {
        let writes = timeline.completed().filter(|it| it.id.action.is_write());
        let all = writes.filter_map(|it| parse_digits(&it.id.time).zip(it.completed()));
        Self {
            all: all.collect(),
            timeline,
        }
    }

    fn times(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.all.iter().map(|(time, _)| *time)
    }

    fn after(&self, time: Time) -> Option<Time> {
        self.times().find(|it| *it > time)
    }

    /// The median time from one commit to the next.
    fn pace(&self) -> Option<TimeDelta> {
        let pairs = self.times().zip(self.times().skip(1));
        let mut gaps: Vec<TimeDelta> = pairs.map(|(earlier, later)| later - earlier).collect();
        gaps.sort();
        gaps.get(gaps.len().checked_sub(1)? / 2).copied()
    }

    /// From here on no commit is archived. Archival may pass one that a savepoint keeps.
    fn start(&self) -> Option<Time> {
        let is_saved = |file: &InstantFile| {
            (self.timeline.at(&file.name.requested)).any(|it| it.id.action == Action::Savepoint)
        };
        let first = self.all.iter().find(|(_, file)| !is_saved(file));
        first.map(|(time, _)| *time)
    }
}
