//! What a search found under a source, and no pass mirrors.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::problem::Result;
use crate::state::store::{StateStore, load_all};
use crate::storage::location::{Location, below};
use crate::storage::reserved::short_digest;

const COLLECTION: &str = "skipped";
const PARALLEL_WRITES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Under the source; empty for the source itself.
    pub path: String,
    /// `delta`, `iceberg`, `parquet` or `orc`, or the name of a format that another table's folder
    /// has metadata of.
    pub kind: String,
    /// The format of the mirrored table at the same path, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<String>,
}

impl Skipped {
    /// Whether it is plain data files at or under `table`.
    pub fn is_files_of(&self, table: &str) -> bool {
        matches!(self.kind.as_str(), "parquet" | "orc") && below(table, &self.path).is_some()
    }
}

/// What the last search from a source to a mirror skipped, as the state keeps it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedRecord {
    /// The folder itself.
    pub source: Location,
    /// Where its mirror would be.
    pub mirror: Location,
    #[serde(flatten)]
    pub skipped: Skipped,
}

impl SkippedRecord {
    /// `source` and `mirror` are the roots of the search.
    pub fn new(source: &Location, mirror: &Location, skipped: Skipped) -> Self {
        Self {
            source: source.join(&skipped.path),
            mirror: mirror.join(&skipped.path),
            skipped,
        }
    }

    pub async fn load_all(state: &dyn StateStore) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = load_all(state, COLLECTION).await?;
        all.sort();
        Ok(all)
    }

    /// Its path under these roots, if they pair its source with its mirror.
    pub fn path_under(&self, source: &Location, mirror: &Location) -> Option<&str> {
        let path = source.relative(&self.source)?;
        (mirror.join(path) == self.mirror).then_some(path)
    }

    /// Stores what is new in `found`, and returns it. Of the other records under the two roots, it
    /// removes those that the search `would_have_found`, which also gets their path.
    pub(crate) async fn update(
        state: &dyn StateStore,
        (source, mirror): (&Location, &Location),
        found: &BTreeSet<Skipped>,
        would_have_found: impl Fn(&str, &Skipped) -> bool,
    ) -> Result<Vec<Skipped>> {
        let (mut new, mut stale) = (found.clone(), Vec::new());
        for record in Self::load_all(state).await? {
            let Some(path) = record.path_under(source, mirror) else {
                continue;
            };
            let here = Skipped {
                path: path.to_owned(),
                ..record.skipped.clone()
            };
            if !new.remove(&here) && would_have_found(path, &here) {
                stale.push((record.id(), None));
            }
        }
        let mut changes = stale;
        for skipped in &new {
            let record = Self::new(source, mirror, skipped.clone());
            changes.push((record.id(), Some(serde_json::json!(record).to_string())));
        }
        let writes = stream::iter(changes).map(|(id, json)| async move {
            match json {
                Some(json) => state.put_document(COLLECTION, &id, &json).await,
                None => state.delete_document(COLLECTION, &id).await,
            }
        });
        let () = writes.buffered(PARALLEL_WRITES).try_collect().await?;
        Ok(new.into_iter().collect())
    }

    fn id(&self) -> String {
        let Skipped { kind, inside, .. } = &self.skipped;
        let inside = inside.as_deref().unwrap_or_default();
        short_digest(&format!(
            "{}\n{}\n{kind}\n{inside}",
            self.source, self.mirror
        ))
    }
}
