//! A replica seen as a backup: the commits of all its generations, and which one a user means.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::engine::Engine;
use crate::format::Scope;
use crate::format::past::{Fate, Lack, Past, Point, Recipe};
use crate::mirror::marker::Marker;
use crate::problem::{Problem, Result};
use crate::storage::holdings::{Held, Holdings};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;

const INSTANT: chrono::TimeDelta = chrono::TimeDelta::nanoseconds(1);

/// A commit or a time, as a user wrote it. Digits can be either, and then a commit comes first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub text: String,
    /// Its first moment and the first one after it, if it is a time.
    pub span: Option<(Time, Time)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    /// That commit, or the table as it was at the end of that time.
    AsOf(Moment),
    /// The table as it was just before that commit, or that time.
    Before(Moment),
}

impl Wanted {
    pub fn moment(&self) -> &Moment {
        match self {
            Self::AsOf(moment) | Self::Before(moment) => moment,
        }
    }
}

impl std::fmt::Display for Wanted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::AsOf(moment) => write!(f, "as of {}", moment.text),
            Self::Before(moment) => write!(f, "before {}", moment.text),
        }
    }
}

/// What a table showed at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Standing {
    /// The newest of the known commits that stood then.
    pub point: Option<usize>,
    pub at: Time,
    /// A commit that the mirror never saw may have stood in its place.
    pub is_doubtful: bool,
}

pub struct Backup {
    pub(super) holdings: Arc<Holdings>,
    pub(super) marker: Option<Marker>,
    pasts: Vec<Box<dyn Past>>,
    /// The name of each past's format.
    formats: Vec<&'static str>,
    /// Oldest first, each with its past and its index there.
    points: Vec<(Point, usize, usize)>,
    /// The point that each id and each requested time stands for.
    names: BTreeMap<String, usize>,
    /// See [`twins_among`].
    twins: BTreeMap<usize, usize>,
    /// False only for a table that never had a commit.
    has_data: bool,
}

impl Engine {
    /// Lists the replica at `table` and reads its commits. It needs neither source nor state.
    pub async fn backup(&self, table: &Location) -> Result<Backup> {
        let store = self.storage.mirror(table)?;
        let marker = Marker::read(&Reader::new(store.clone())).await?;
        let refused = |cause: &str, remedy| Err(Problem::refused(table, cause, remedy));
        match marker.map(|stored| stored.marker) {
            None => {
                let cause = format!("it has no {}, so it is no mirror", reserved::MARKER);
                refused(&cause, "Give the mirror's location, not the source's")
            }
            Some(marker) if marker.scope == Scope::Timeline => refused(
                "it is a mirror in scope `timeline`, which holds no data",
                "Only a replica made with --scope table can be restored from",
            ),
            Some(marker) if marker.redo => refused(
                "it is in the middle of a rebuild",
                "Let `lakemirror sync` finish that; `lakemirror promote` does it without the source",
            ),
            Some(marker) => {
                let holdings = Holdings::list(store, marker.generation, self.clock.now()).await?;
                self.read_backup(holdings, Some(marker)).await
            }
        }
    }

    pub(super) async fn read_backup(
        &self,
        holdings: Holdings,
        marker: Option<Marker>,
    ) -> Result<Backup> {
        let mut backup = Backup {
            holdings: Arc::new(holdings),
            marker,
            pasts: Vec::new(),
            formats: Vec::new(),
            points: Vec::new(),
            names: BTreeMap::new(),
            twins: BTreeMap::new(),
            has_data: true,
        };
        for generation in 1..=backup.holdings.generation {
            for format in self.formats.iter() {
                let Some(past) = format.past(backup.holdings.clone(), generation).await? else {
                    continue;
                };
                let (number, points) = (backup.pasts.len(), past.points().iter().enumerate());
                (backup.points).extend(points.map(|(index, it)| (it.clone(), number, index)));
                backup.pasts.push(past);
                backup.formats.push(format.name());
                break;
            }
        }
        (backup.names, backup.twins) = (names_of(&backup), twins_among(backup.points()));
        if backup.points.is_empty()
            && let Some(name) = backup.formats.last()
        {
            let format = self.formats.named(name)?;
            let is_data = |held: Result<Held>| held.map_or(true, |it| format.is_data(&it.key));
            backup.has_data = backup.holdings.iter().any(is_data);
        }
        Ok(backup)
    }
}

/// Of several commits with one name, it is the newest generation's that still stands.
fn names_of(backup: &Backup) -> BTreeMap<String, usize> {
    let mut points = Vec::from_iter(backup.points().enumerate());
    points.sort_by_key(|(_, it)| (it.generation, it.undone.is_none()));
    let mut names = BTreeMap::new();
    for (index, point) in points {
        names.extend([(point.id.clone(), index), (point.requested.clone(), index)]);
    }
    names
}

/// A source that only looked re-created has the same commits in two generations. Gives each later
/// point the one before it, which stands in if the later one is not whole.
fn twins_among<'p>(points: impl Iterator<Item = &'p Point>) -> BTreeMap<usize, usize> {
    let (mut last, mut twins) = (BTreeMap::new(), BTreeMap::new());
    for (index, point) in points.enumerate() {
        let earlier = last.insert((&point.id, &point.requested), (index, point.generation));
        let twin = earlier.and_then(
            |(earlier, generation)| match generation < point.generation {
                true => Some(earlier),
                false => twins.get(&earlier).copied(),
            },
        );
        twins.extend(twin.map(|twin| (index, twin)));
    }
    twins
}

impl Backup {
    /// Oldest first.
    pub fn points(&self) -> impl ExactSizeIterator<Item = &Point> + DoubleEndedIterator {
        self.points.iter().map(|(point, ..)| point)
    }

    /// For each of the points, why it cannot be restored.
    pub async fn lacks(&self) -> Result<Vec<Option<Lack>>> {
        let mut lacks = Vec::new();
        for past in &self.pasts {
            lacks.extend(past.lacks().await?);
        }
        for (point, twin) in &self.twins {
            if lacks[*twin].is_none() {
                lacks[*point] = None;
            }
        }
        Ok(lacks)
    }

    /// What a user writes for this point. Paimon uses an id again after a rollback.
    pub fn name_of(&self, point: usize) -> &str {
        let (wanted, ..) = &self.points[point];
        match self.named(&wanted.id) == Some(point) {
            true => &wanted.id,
            false => &wanted.requested,
        }
    }

    pub(super) fn point(&self, point: usize) -> &Point {
        &self.points[point].0
    }

    pub(super) fn format_of(&self, point: usize) -> &'static str {
        self.formats[self.points[point].1]
    }

    /// Without a marker, the table is its own source.
    pub(super) fn source(&self) -> Location {
        let marked = self.marker.as_ref().map(|it| it.source.clone());
        marked.unwrap_or_else(|| self.holdings.reader().location())
    }

    fn named(&self, text: &str) -> Option<usize> {
        self.names.get(text).copied()
    }

    /// Whether `text` names one of its commits.
    pub(super) fn knows(&self, text: &str) -> bool {
        self.named(id_in(text)).is_some()
    }

    pub(super) async fn standing(&self, wanted: &Wanted) -> Result<Standing> {
        let moment = wanted.moment();
        let text = moment.text.trim();
        let id = id_in(text);
        // Where commits are numbered, `2026` is no year.
        let is_numbered = self.points().any(|it| it.id != it.requested);
        let is_number = id.len() < 8 && id.parse::<u64>().is_ok();
        let span = moment.span.filter(|_| !(is_numbered && is_number));
        let (before, at) = match (self.named(id), wanted, span) {
            (Some(point), Wanted::AsOf(_), _) => {
                return Ok(Standing {
                    point: Some(point),
                    at: self.point(point).completed,
                    is_doubtful: false,
                });
            }
            (Some(point), Wanted::Before(_), _) => (point, self.point(point).completed),
            (None, Wanted::AsOf(_), Some((_, end))) => (self.points.len(), end - INSTANT),
            (None, Wanted::Before(_), Some((start, _))) => (self.points.len(), start - INSTANT),
            (None, _, None) => {
                let number = |it: &Point| it.id.parse::<u64>().ok();
                let later = self.points().position(|it| number(it) > id.parse().ok());
                let cause = format!("it knows no commit `{text}`");
                return Err(self
                    .refusal(cause, later.unwrap_or(self.points.len()))
                    .await?);
            }
        };
        Ok(self.standing_at(at, before))
    }

    /// Among the points that come before the point `before`.
    pub(super) fn standing_at(&self, at: Time, before: usize) -> Standing {
        let mut earlier = self.points().take(before);
        let point = earlier.rposition(|it| it.completed <= at && it.stands_at(at));
        let mut later = self.points().skip(point.map_or(0, |it| it + 1));
        let next = later.find(|it| it.stands_at(at));
        Standing {
            point,
            at,
            is_doubtful: next.is_some_and(|it| it.follows_gap),
        }
    }

    /// The commit that is wanted. `None` if the table had none yet.
    pub(super) async fn choose(&self, wanted: &Wanted) -> Result<Option<usize>> {
        let standing = self.standing(wanted).await?;
        let cause = match standing {
            _ if self.points.is_empty() && !self.has_data => return Ok(None),
            _ if self.points.is_empty() => "it holds no commit".to_owned(),
            Standing {
                is_doubtful: true, ..
            } => {
                format!("it never saw the commit that the table showed {wanted}")
            }
            Standing { point, .. } => return Ok(point),
        };
        Err(self
            .refusal(cause, standing.point.map_or(0, |it| it + 1))
            .await?)
    }

    /// A point that cannot be restored wholly is refused.
    pub(super) async fn recipe(&self, point: usize) -> Result<Recipe> {
        let (_, past, index) = &self.points[point];
        let lack = match self.pasts[*past].recipe(*index).await? {
            Ok(recipe) => return Ok(recipe),
            Err(lack) => lack,
        };
        let mut twin = point;
        while let Some(earlier) = self.twins.get(&twin) {
            twin = *earlier;
            let (_, past, index) = &self.points[twin];
            if let Ok(recipe) = self.pasts[*past].recipe(*index).await? {
                return Ok(recipe);
            }
        }
        let cause = format!("{} cannot be restored, as {lack}", self.name_of(point));
        Err(self.refusal(cause, point).await?)
    }

    /// It names the whole points that lie nearest to the place before the point `next`.
    pub(super) async fn refusal(&self, cause: String, next: usize) -> Result<Problem> {
        let lacks = self.lacks().await?;
        let is_whole = |point: &usize| lacks[*point].is_none();
        let nearest = [
            (0..next).rfind(is_whole),
            (next..lacks.len()).find(is_whole),
        ];
        let names: Vec<&str> = nearest
            .iter()
            .flatten()
            .map(|it| self.name_of(*it))
            .collect();
        let remedy = match names[..] {
            [] => "No commit can be restored; `lakemirror restore --list` says why".to_owned(),
            _ => format!(
                "The nearest that can be restored is {}; `lakemirror restore --list` shows all",
                names.join(", or ")
            ),
        };
        Ok(Problem::refused(
            self.holdings.reader().location(),
            cause,
            remedy,
        ))
    }

    /// See [`Past::fates`]. Nothing is needed of a generation that a later one had replaced by then.
    pub(super) async fn fates(
        &self,
        standing: Standing,
        hear: &mut (dyn for<'k> FnMut(&'k str, Fate) + Send),
    ) -> Result<()> {
        let current = standing
            .point
            .map(|it| (self.points[it].1, self.points[it].2));
        for (number, past) in self.pasts.iter().enumerate() {
            match current {
                Some((later, _)) if number < later => {
                    let mut written = |key: &str, _| hear(key, Fate::Written);
                    past.fates(None, Time::MAX_UTC, &mut written).await?;
                }
                Some((own, point)) if own == number => {
                    past.fates(Some(point), standing.at, hear).await?
                }
                _ => past.fates(None, standing.at, hear).await?,
            }
        }
        Ok(())
    }
}

/// `timeline` labels a Paimon commit `snapshot 12`.
fn id_in(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix("snapshot")
        .map_or(text, |id| id.trim_start_matches([' ', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_twin_is_the_same_commit_in_the_nearest_earlier_generation() {
        let point = |(generation, id, requested): (u32, &str, &str)| Point {
            generation,
            id: id.to_owned(),
            requested: requested.to_owned(),
            ..Point::default()
        };
        let points = [
            (1, "1", "100"),
            (1, "2", "200"),
            (2, "1", "100"),
            (2, "2", "250"),
            (2, "1", "100"),
            (3, "1", "100"),
        ];
        let twins = twins_among(points.map(point).iter());
        assert_eq!(twins, BTreeMap::from([(2, 0), (4, 0), (5, 4)]));
    }
}
