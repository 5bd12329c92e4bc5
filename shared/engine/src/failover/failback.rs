//! Making a former source the mirror of its promoted replica: the one time that a source is written.

use std::collections::BTreeMap;

use crate::engine::{Budget, Engine};
use crate::format::plan::Write;
use crate::format::promotion::Commit;
use crate::format::totals::Totals;
use crate::format::{Depth, Scope};
use crate::mirror::marker::{Marker, StoredMarker};
use crate::pass::lease::Leased;
use crate::pass::writer::{Halt, Writer};
use crate::problem::{Problem, Result};
use crate::state::checkpoint::Checkpoint;
use crate::state::subscription::{Subscription, Table};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::store::ListRequest;

/// A promoted table and its former source, as they stand.
#[derive(Clone, Debug, PartialEq)]
pub struct Failback {
    /// From the promoted table to the former source.
    pub subscription: Subscription,
    pub table: Table,
    /// What the former source committed and the promoted table never got.
    pub stranded: Vec<Commit>,
    /// An earlier failback has made it a mirror already.
    pub has_begun: bool,
    /// The former source's own marker, from a time when it was a mirror.
    marker: Option<StoredMarker>,
}

impl Failback {
    /// For the passes that follow [`Engine::begin_failback`]. Once the pair is restored, a repeat
    /// is an ordinary pass, which accepts no loss in the promoted table.
    pub fn depth(&self) -> Depth {
        let marker = self.marker.as_ref().map(|stored| &stored.marker);
        match self.has_begun && marker.is_some_and(|marker| !marker.adopting) {
            true => Depth::Full,
            false => Depth::Resync,
        }
    }
}

impl Engine {
    /// Writes nothing, and takes no lease.
    pub async fn preview_failback(&self, promoted: &Location) -> Result<Failback> {
        let table = Reader::new(self.storage.source(promoted)?);
        let own = Marker::read(&table).await?.map(|stored| stored.marker);
        let own = own.filter(Marker::is_writable).ok_or_else(|| {
            let remedy =
                "Give the location that `lakemirror promote` was given, once that has finished";
            Problem::refused(promoted, "it is no promoted table", remedy)
        })?;
        let former = Reader::new(self.storage.mirror(&own.source)?);
        let marker = Marker::read(&former).await?;
        let has_begun = match marker.as_ref().map(|stored| &stored.marker) {
            None => false,
            Some(it) if it.promoted > own.promoted => {
                let remedy = format!(
                    "Writers use it now; to go back again, run `lakemirror failback {}`",
                    own.source
                );
                let cause = format!("it was promoted later than {promoted}");
                return Err(Problem::refused(&own.source, cause, remedy));
            }
            Some(it) if it.promoted.is_some() => false,
            Some(it) if it.source == *promoted => true,
            Some(it) => {
                let cause = format!("it is itself the mirror of {}", it.source);
                let remedy = "Mirror the promoted table to another place with `lakemirror sync`";
                return Err(Problem::refused(&own.source, cause, remedy));
            }
        };
        let stranded = match has_begun {
            true => Vec::new(),
            false => {
                self.formats
                    .named(&own.format)?
                    .stranded(&former, &table)
                    .await?
            }
        };
        let subscription = Subscription {
            adopt: true,
            ..Subscription::new(promoted.clone(), own.source, Scope::Table)
        };
        subscription.validate()?;
        Ok(Failback {
            subscription,
            table: Table {
                path: String::new(),
                format: own.format,
            },
            stranded,
            has_begun,
            marker,
        })
    }

    /// Keeps the metadata that only the former source has, and marks it as a mirror. Passes at
    /// [`Failback::depth`] do the rest.
    pub async fn begin_failback(
        &self,
        failback: &Failback,
        budget: &Budget,
    ) -> Result<Leased<Totals>> {
        if failback.has_begun {
            return Ok(Leased::Done(Totals::default()));
        }
        let Subscription {
            source: promoted,
            mirror: former,
            ..
        } = &failback.subscription;
        let writer = Writer::open(self, budget, None, former, "")?;
        let work = async |checkpoint: &mut Checkpoint| {
            let format = self.formats.named(&failback.table.format)?;
            let table = Reader::new(self.storage.source(promoted)?);
            if format.stranded(&writer.reader(), &table).await? != failback.stranded {
                return Err(Halt::Failed(Problem::refused(
                    former,
                    "its commits changed after they were listed, so something still writes to it",
                    "Stop its writers, and run `lakemirror failback` again",
                )));
            }
            let earlier = failback.marker.as_ref();
            let marker = Marker {
                adopting: true,
                generation: earlier.map_or(1, |stored| stored.marker.generation),
                ..Marker::new(
                    promoted.clone(),
                    format.name(),
                    Scope::Table,
                    self.state.kind(),
                )
            };
            // A pass takes history that looks merged for merged, but the two histories diverged.
            let shared = format.metadata_objects(&table).await?.into_iter().flatten();
            let shared: BTreeMap<String, u64> = shared.map(|it| (it.key, it.size)).collect();
            let own = format.metadata_objects(&writer.reader()).await?;
            let own = own
                .iter()
                .flatten()
                .filter(|it| shared.get(&it.key) != Some(&it.size));
            let keep: Vec<Write> = own.map(Write::set_aside).collect();
            writer.apply(&keep, marker.generation).await?;
            remove_checksums(&writer).await?;
            let etag = earlier.map(|stored| stored.etag.as_str());
            writer.put_marker(&marker, etag).await?;
            *checkpoint = Checkpoint::default();
            Ok(writer.totals())
        };
        Box::pin(self.under_lease(former, budget, work)).await
    }
}

/// Hadoop keeps a checksum beside each file in a folder, and refuses a file that was replaced.
async fn remove_checksums(writer: &Writer<'_>) -> Result<(), Halt> {
    let (table, mut request) = (writer.reader(), ListRequest::recursive(""));
    while table.location().bucket().is_none() {
        let page = table.page(&request).await?;
        let is_checksum = |key: &&String| {
            let name = key.rsplit('/').next().unwrap_or(key);
            name.starts_with('.') && name.ends_with(".crc")
        };
        let keys = page.objects.iter().map(|object| &object.key);
        let deletes: Vec<Write> = keys.filter(is_checksum).map(Write::delete).collect();
        writer.apply(&deletes, 0).await?;
        request.token = page.next;
        if request.token.is_none() {
            break;
        }
    }
    Ok(())
}
