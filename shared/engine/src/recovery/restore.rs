//! Making independent tables from the replicas under one root, as they were at one point.
//!
//! Until all are finished, the destination records what was asked for and which commit each table
//! was begun with. So a second run goes on with the same commits, whatever `1 hour ago` means then.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::backup::{Backup, Wanted};
use crate::engine::{Budget, Engine};
use crate::format::past::{Piece, Point, Recipe};
use crate::format::plan::Write;
use crate::format::totals::Amount;
use crate::pass::writer::{Halt, Writer};
use crate::problem::{Problem, Result};
use crate::storage::holdings::Holdings;
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved::{RESTORING, short_digest};
use crate::storage::store::ListRequest;

/// Passes go on meanwhile, and may move a file between its listing and its copy.
const LISTINGS: usize = 5;
const RECORD_LIMIT: u64 = 1 << 20;
const REQUEST: &str = "request";

#[derive(Serialize, Deserialize)]
struct Request {
    mirror: Location,
    wanted: Wanted,
}

/// The commit that a table was begun with.
#[derive(PartialEq, Serialize, Deserialize)]
struct Begun {
    generation: u32,
    id: String,
    requested: String,
}

impl Begun {
    fn with(point: &Point) -> Self {
        Self {
            generation: point.generation,
            id: point.id.clone(),
            requested: point.requested.clone(),
        }
    }
}

pub struct Restoration<'a> {
    engine: &'a Engine,
    budget: &'a Budget,
    request: Request,
    destination: Location,
    root: Writer<'a>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Restored {
    pub point: Point,
    /// The table that the replica mirrors.
    pub source: Location,
    /// [`crate::Format::name`], of the table as it was then.
    pub format: String,
    /// The whole table.
    pub size: Amount,
    /// What this run wrote of it.
    pub written: Amount,
    pub warnings: Vec<Problem>,
}

impl Engine {
    /// Writes nothing yet. The destination must be empty, or hold the beginning of this restore.
    pub async fn restoration<'a>(
        &'a self,
        mirror: &Location,
        destination: &Location,
        wanted: Wanted,
        budget: &'a Budget,
    ) -> Result<Restoration<'a>> {
        if mirror.overlaps(destination) {
            return Err(Problem::refused(
                destination,
                format!("it overlaps the mirror {mirror}"),
                "Choose a destination that is neither inside the mirror nor above it",
            ));
        }
        let root = Writer::open(self, budget, None, destination, "")?;
        let reader = root.reader();
        let as_written = wanted.to_string();
        let request = match read_record::<Request>(&reader, REQUEST).await? {
            Some(it) if it.mirror == *mirror && it.wanted.to_string() == as_written => it,
            Some(Request { mirror, wanted }) => {
                return Err(Problem::refused(
                    destination,
                    format!("it holds an unfinished restore of {mirror} {wanted}"),
                    "Run that restore again to finish it, or choose an empty destination",
                ));
            }
            None => {
                let page = reader.full_page(&ListRequest::recursive("")).await?;
                if let Some(object) = page.objects.first() {
                    return Err(Problem::refused(
                        reader.url(&object.key),
                        "the destination is not empty",
                        "Choose an empty destination: a restore replaces nothing",
                    ));
                }
                let mirror = mirror.clone();
                Request { mirror, wanted }
            }
        };
        Ok(Restoration {
            engine: self,
            budget,
            request,
            destination: destination.clone(),
            root,
        })
    }
}

impl Restoration<'_> {
    /// What restoring the table at `path` would make. `None` if it had no commit by then.
    pub async fn preview(&self, path: &str) -> Result<Option<Restored>> {
        Ok(self.prepare(path).await?.map(|(restored, _)| restored))
    }

    /// Why a table for which [`Restoration::preview`] says `None` cannot be restored.
    pub async fn refusal_of_absent(&self, path: &str) -> Result<Problem> {
        let cause = format!("the table had no commit {}", self.request.wanted);
        self.backup(path).await?.refusal(cause, 0).await
    }

    /// As [`Restoration::preview`], and makes the table.
    pub async fn restore(&self, path: &str) -> Result<Option<Restored>> {
        let (mirror, destination) = (self.request.mirror.join(path), self.destination.join(path));
        let writer = Writer::open(self.engine, self.budget, Some(&mirror), &destination, "")?;
        let mut moved = String::new();
        for _ in 0..LISTINGS {
            let Some((restored, recipe)) = self.prepare(path).await? else {
                return Ok(None);
            };
            let written = async {
                self.record(REQUEST, &self.request).await?;
                self.record(&record_of(path), &Begun::with(&restored.point))
                    .await?;
                self.write(&writer, &recipe).await
            };
            match written.await {
                Ok(()) => {
                    let totals = writer.totals();
                    let written = Amount {
                        files: totals.copied,
                        bytes: totals.bytes,
                    };
                    return Ok(Some(Restored {
                        written,
                        ..restored
                    }));
                }
                Err(Halt::Missing(mut keys)) => moved = keys.pop().unwrap_or_default(),
                Err(halt) => return Err(halt.into_problem(&destination)),
            }
        }
        let cause = "it changed or went each time it was about to be copied";
        Err(Problem::unavailable(mirror.join(&moved), cause))
    }

    /// Removes the destination's records, unless a table among `unfinished` was begun.
    pub async fn finish(&self, unfinished: &[&str]) -> Result<()> {
        let records = self.root.reader().objects(RESTORING).await?;
        let is_begun = |path: &&str| {
            let key = record_key(&record_of(path));
            records.iter().any(|it| it.key == key)
        };
        if unfinished.iter().any(is_begun) {
            return Ok(());
        }
        let deletes = records.iter().map(|it| Write::delete(&it.key));
        // Without the request, what is left would not be known as this restore's.
        let (last, first): (Vec<_>, Vec<_>) =
            deletes.partition(|it| it.key() == record_key(REQUEST));
        for deletes in [first, last] {
            let deleted = self.root.apply(&deletes, 0).await;
            deleted.map_err(|halt| halt.into_problem(&self.destination))?;
        }
        Ok(())
    }

    async fn backup(&self, path: &str) -> Result<Backup> {
        self.engine.backup(&self.request.mirror.join(path)).await
    }

    async fn prepare(&self, path: &str) -> Result<Option<(Restored, Recipe)>> {
        let backup = self.backup(path).await?;
        let point = match read_record::<Begun>(&self.root.reader(), &record_of(path)).await? {
            None => backup.choose(&self.request.wanted).await?,
            Some(begun) => {
                let point = backup.points().position(|it| Begun::with(it) == begun);
                Some(point.ok_or_else(|| {
                    Problem::refused(
                        self.destination.join(path),
                        format!(
                            "it was begun with {}, which the mirror no longer has",
                            begun.id
                        ),
                        "Choose an empty destination",
                    )
                })?)
            }
        };
        let Some(point) = point else {
            return Ok(None);
        };
        let recipe = backup.recipe(point).await?;
        let restored = Restored {
            point: backup.point(point).clone(),
            source: backup.source(),
            format: backup.format_of(point).to_owned(),
            size: recipe.amount,
            written: Amount::default(),
            warnings: recipe.warnings.clone(),
        };
        Ok(Some((restored, recipe)))
    }

    async fn write(&self, writer: &Writer<'_>, recipe: &Recipe) -> Result<(), Halt> {
        let store = self.engine.storage.mirror(&writer.reader().location())?;
        let there = Holdings::list(store, 1, self.engine.clock.now()).await?;
        if let Some(observer) = &self.engine.observer {
            observer.expects(recipe.amount.files);
        }
        // Each write is atomic, so an object that is there is whole.
        let place = async |piece: Result<Piece>| {
            let piece = piece?;
            match there.copies(&piece.key)?.is_empty() {
                true => writer.place(&piece).await,
                false => Ok(()),
            }
        };
        writer.land(recipe.files.iter().map(place)).await?;
        for piece in &recipe.metadata {
            place(Ok(piece.clone())).await?;
        }
        Ok(())
    }

    async fn record(&self, name: &str, value: &impl Serialize) -> Result<(), Halt> {
        let piece = Piece::bytes(record_key(name), serde_json::json!(value).to_string());
        self.root.place(&piece).await
    }
}

fn record_of(path: &str) -> String {
    format!("table-{}", short_digest(path))
}

fn record_key(name: &str) -> String {
    format!("{RESTORING}{name}.json")
}

async fn read_record<T: DeserializeOwned>(destination: &Reader, name: &str) -> Result<Option<T>> {
    let key = record_key(name);
    let fetched = destination.read(&key, RECORD_LIMIT).await?;
    let record = fetched.map(|it| serde_json::from_slice(&it.bytes));
    record.transpose().map_err(|error| {
        let cause = format!("the record of an unfinished restore cannot be read: {error}");
        Problem::invalid(destination.url(&key), cause, "Choose an empty destination")
    })
}
