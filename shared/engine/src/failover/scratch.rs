//! The place where a drill makes its copies. A note there is what allows it to be emptied.

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::problem::{Problem, Result};
use crate::state::catalogs::CatalogLocation;
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::store::{Condition, DELETE_BATCH, ListRequest};

const NOTE: &str = ".lakemirror/drill.json";
const NOTE_LIMIT: u64 = 1 << 20;

/// What a drill has left behind, or will if it is cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrillNote {
    pub mirror: Location,
    /// Where it registers its copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<CatalogLocation>,
}

impl Engine {
    /// `None` if `scratch` is empty. One that holds anything but a drill is refused.
    pub async fn drill_in(&self, scratch: &Location) -> Result<Option<DrillNote>> {
        let reader = Reader::new(self.storage.mirror(scratch)?);
        let remedy = "Give an empty folder or prefix; a drill deletes everything there";
        if let Some(note) = reader.read(NOTE, NOTE_LIMIT).await? {
            return serde_json::from_slice(&note.bytes)
                .map(Some)
                .map_err(|error| {
                    let cause = format!("the drill's note cannot be read: {error}");
                    Problem::invalid(reader.url(NOTE), cause, remedy)
                });
        }
        let page = reader.full_page(&ListRequest::recursive("")).await?;
        match page.objects.first() {
            None => Ok(None),
            Some(object) => {
                let cause = "no drill put it there";
                Err(Problem::refused(reader.url(&object.key), cause, remedy))
            }
        }
    }

    /// Claims `scratch`, which must be empty.
    pub async fn begin_drill(&self, scratch: &Location, note: &DrillNote) -> Result<()> {
        self.drill_in(scratch).await?;
        let bytes = format!("{:#}\n", serde_json::json!(note)).into();
        let store = self.storage.mirror(scratch)?;
        store.put(NOTE, bytes, &Condition::Absent).await?;
        Ok(())
    }

    /// Empties `scratch` if it holds a drill. The note goes last, so that a repeat finishes the job.
    pub async fn end_drill(&self, scratch: &Location) -> Result<()> {
        if self.drill_in(scratch).await?.is_none() {
            return Ok(());
        }
        let store = self.storage.mirror(scratch)?;
        let mut request = ListRequest::recursive("");
        loop {
            // Not through a reader, which hides the folder markers that a test job leaves.
            let page = store.list(&request).await?;
            let keys = page.objects.into_iter().map(|object| object.key);
            let keys: Vec<String> = keys.filter(|key| key != NOTE && !key.is_empty()).collect();
            for batch in keys.chunks(DELETE_BATCH) {
                store.delete_many(batch).await?;
            }
            request.token = page.next;
            if request.token.is_none() {
                return Ok(store.delete(NOTE, None).await?);
            }
        }
    }
}
