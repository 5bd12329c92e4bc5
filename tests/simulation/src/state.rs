//! The state store as one invocation sees it: slow, failing, and forgetful of checkpoints.

use async_trait::async_trait;
use lakemirror_engine::state::{Acquired, Controls, Lease, Saved, TableRecord, Then};
use lakemirror_engine::{Checkpoint, Location, Problem, Result, StateStore, Time};
use tokio::time::sleep;

use crate::store::Process;

impl Process {
    /// Makes a request, which may fail before or after it takes effect.
    async fn ask<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let world = &self.world;
        sleep(world.latency()).await;
        if world.strikes(world.faults.state_error) {
            let landed = world.coin();
            if landed {
                request.await?;
            }
            let number = self.number;
            world.trace(format_args!("#{number} state error, landed: {landed}"));
            return Err(Problem::unavailable("state", "injected"));
        }
        let answer = request.await;
        let stall = self.stall();
        if !stall.is_zero() {
            sleep(stall).await;
        }
        answer
    }
}

#[async_trait]
impl StateStore for Process {
    fn kind(&self) -> &'static str {
        self.world.state.kind()
    }

    async fn acquire(&self, mirror: &Location, lease: &Lease, now: Time) -> Result<Acquired> {
        let (world, number) = (&self.world, self.number);
        let mut acquired = self.ask(world.state.acquire(mirror, lease, now)).await?;
        if let Acquired::Taken(record) = &mut acquired {
            world.trace(format_args!("#{number} takes the lease"));
            if world.strikes(world.faults.lost_checkpoint) {
                world.trace(format_args!("#{number} finds the checkpoint lost"));
                record.checkpoint = Checkpoint::default();
            } else {
                record.checkpoint = Checkpoint::from_json(&record.checkpoint.to_json());
            }
        }
        Ok(acquired)
    }

    async fn save(
        &self,
        mirror: &Location,
        owner: &str,
        checkpoint: &Checkpoint,
        then: Then,
    ) -> Result<Saved> {
        let (world, number) = (&self.world, self.number);
        let save = world.state.save(mirror, owner, checkpoint, then);
        let saved = self.ask(save).await?;
        let (state, progress) = (checkpoint.state.name(), &checkpoint.progress);
        world.trace(format_args!(
            "#{number} saves {state} {progress:?}, {then:?}: {saved:?}"
        ));
        Ok(saved)
    }

    async fn unlock(&self, mirror: &Location) -> Result<Option<Lease>> {
        self.ask(self.world.state.unlock(mirror)).await
    }

    async fn set_controls(&self, mirror: &Location, controls: &Controls) -> Result<()> {
        self.ask(self.world.state.set_controls(mirror, controls))
            .await
    }

    async fn table(&self, mirror: &Location) -> Result<Option<TableRecord>> {
        self.ask(self.world.state.table(mirror)).await
    }

    async fn tables(&self) -> Result<Vec<TableRecord>> {
        self.ask(self.world.state.tables()).await
    }

    async fn forget(&self, mirror: &Location) -> Result<()> {
        self.ask(self.world.state.forget(mirror)).await
    }

    async fn put_document(&self, collection: &str, id: &str, json: &str) -> Result<()> {
        self.ask(self.world.state.put_document(collection, id, json))
            .await
    }

    async fn delete_document(&self, collection: &str, id: &str) -> Result<()> {
        self.ask(self.world.state.delete_document(collection, id))
            .await
    }

    async fn documents(&self, collection: &str) -> Result<Vec<(String, String)>> {
        self.ask(self.world.state.documents(collection)).await
    }
}
