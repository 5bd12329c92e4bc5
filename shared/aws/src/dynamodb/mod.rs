//! Leases, checkpoints and documents in one DynamoDB table.

mod item;
mod requests;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;
use lakemirror_engine::state::{Acquired, Controls, Lease, Saved, TableRecord, Then};
use lakemirror_engine::{Checkpoint, Location, Problem, Result, StateStore, Time};
use tokio::sync::OnceCell;

use crate::Aws;
use item::{Item, text, text_of, time};
use requests::{Update, Updated};

/// Times that a lease may change hands between a refusal and the setting of its dirty flag.
const ACQUIRE_ROUNDS: u32 = 20;

/// The table must exist, with the string keys `pk` and `sk`.
pub struct DynamoState {
    aws: Aws,
    table: String,
    client: OnceCell<Client>,
}

impl DynamoState {
    pub fn new(aws: &Aws, table: &str) -> Self {
        Self {
            aws: aws.clone(),
            table: table.to_owned(),
            client: OnceCell::new(),
        }
    }

    /// Whether the flag was set while `holder` still had the lease.
    async fn mark_dirty(&self, mirror: &Location, holder: &Lease, now: Time) -> Result<bool> {
        let mark = Update::default().set("dirty", AttributeValue::Bool(true));
        let mark = mark.when(
            "leaseOwner = :holder AND (attribute_not_exists(leaseExpires) OR leaseExpires > :now)",
            [(":holder", text(&holder.owner)), (":now", time(now))],
        );
        let marked = self.update(mirror, mark).await?;
        Ok(matches!(marked, Updated::Applied(_)))
    }
}

fn leasing(lease: &Lease) -> Update {
    let update = Update::default().set("leaseOwner", text(&lease.owner));
    match lease.expires {
        Some(expires) => update.set("leaseExpires", time(expires)),
        None => update.remove("leaseExpires"),
    }
}

#[async_trait]
impl StateStore for DynamoState {
    fn kind(&self) -> &'static str {
        "dynamodb"
    }

    async fn acquire(&self, mirror: &Location, lease: &Lease, now: Time) -> Result<Acquired> {
        for _ in 0..ACQUIRE_ROUNDS {
            let take = leasing(lease).remove("dirty").when(
                "attribute_not_exists(leaseOwner) OR leaseOwner = :leaseOwner OR leaseExpires <= :now",
                [(":now", time(now))],
            );
            let held = match self.update(mirror, take).await? {
                Updated::Applied(before) => {
                    let record = item::record(mirror.clone(), &before)?;
                    return Ok(Acquired::Taken(Box::new(record)));
                }
                Updated::Refused(held) => held,
            };
            if let Some(holder) = item::lease(&held)
                && (item::is_dirty(&held) || self.mark_dirty(mirror, &holder, now).await?)
            {
                return Ok(Acquired::Busy(holder));
            }
        }
        let cause = "its lease keeps changing hands";
        Err(Problem::unavailable(mirror, cause))
    }

    async fn save(
        &self,
        mirror: &Location,
        owner: &str,
        checkpoint: &Checkpoint,
        then: Then,
    ) -> Result<Saved> {
        let save = || Update::default().set("checkpoint", text(checkpoint.to_json()));
        let release = || save().remove("leaseOwner").remove("leaseExpires");
        let owner_is = || [(":owner", text(owner))];
        let (update, saved) = match then {
            Then::Keep => (save(), Saved::Done),
            Then::ExpireAt(at) => (save().set("leaseExpires", time(at)), Saved::Done),
            Then::Release => (release().remove("dirty"), Saved::Done),
            Then::ReleaseIfClean => {
                let clean = "leaseOwner = :owner AND attribute_not_exists(dirty)";
                let release = release().when(clean, owner_is());
                if let Updated::Applied(_) = self.update(mirror, release).await? {
                    return Ok(Saved::Done);
                }
                (save().remove("dirty"), Saved::Dirty)
            }
        };
        let update = update.when("leaseOwner = :owner", owner_is());
        Ok(match self.update(mirror, update).await? {
            Updated::Applied(_) => saved,
            // The SDK sends a write again after a 500, though the first may have released the lease.
            Updated::Refused(held)
                if matches!(then, Then::Release | Then::ReleaseIfClean)
                    && text_of(&held, "checkpoint") == Some(&checkpoint.to_json())
                    && checkpoint.last_contact.is_some() =>
            {
                Saved::Done
            }
            Updated::Refused(_) => Saved::Lost,
        })
    }

    async fn unlock(&self, mirror: &Location) -> Result<Option<Lease>> {
        let unlock = leasing(&Lease::unlocked()).when("attribute_exists(leaseOwner)", []);
        Ok(match self.update(mirror, unlock).await? {
            Updated::Applied(before) => item::lease(&before),
            Updated::Refused(_) => None,
        })
    }

    async fn set_controls(&self, mirror: &Location, controls: &Controls) -> Result<()> {
        let json = text(serde_json::json!(controls).to_string());
        let update = Update::default().set("controls", json);
        self.update(mirror, update).await.map(drop)
    }

    async fn table(&self, mirror: &Location) -> Result<Option<TableRecord>> {
        let found = self.get(item::table_key(mirror)).await?;
        let record = found.map(|found| item::record(mirror.clone(), &found));
        record.transpose()
    }

    async fn tables(&self) -> Result<Vec<TableRecord>> {
        let decode = |found: &Item| item::record(item::mirror(found)?, found);
        let queries = item::table_partitions().map(|pk| self.query(pk, decode));
        let partitions = futures::future::try_join_all(queries).await?;
        let mut records: Vec<TableRecord> = partitions.into_iter().flatten().collect();
        records.sort_by(|a, b| a.mirror.cmp(&b.mirror));
        Ok(records)
    }

    async fn forget(&self, mirror: &Location) -> Result<()> {
        self.delete(item::table_key(mirror)).await
    }

    async fn put_document(&self, collection: &str, id: &str, json: &str) -> Result<()> {
        let mut document = item::key(collection, id);
        document.insert("json".to_owned(), text(json));
        self.put(document).await
    }

    async fn delete_document(&self, collection: &str, id: &str) -> Result<()> {
        self.delete(item::key(collection, id)).await
    }

    async fn documents(&self, collection: &str) -> Result<Vec<(String, String)>> {
        let decode = |found: &Item| {
            let field = |name| text_of(found, name).unwrap_or_default().to_owned();
            Ok((field("sk"), field("json")))
        };
        self.query(collection.to_owned(), decode).await
    }
}
