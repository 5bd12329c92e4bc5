//! Ways to break a rule from outside the production code, to show that the checks can fail.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use lakemirror_engine::plan::{Stage, StepKind};
use lakemirror_engine::store::Page;
use lakemirror_engine::{
    Context, Cursor, Format, Object, Plan, Reader, Result, Scope, StateStore, Storage,
};

/// Wraps what one invocation is given. The defaults change nothing.
pub trait Saboteur: Send + Sync {
    fn format(&self, format: Arc<dyn Format>) -> Arc<dyn Format> {
        format
    }

    fn storage(&self, storage: Arc<dyn Storage>) -> Arc<dyn Storage> {
        storage
    }

    fn state(&self, state: Arc<dyn StateStore>) -> Arc<dyn StateStore> {
        state
    }

    fn delivery_faults(&self) -> DeliveryFaults {
        DeliveryFaults::default()
    }
}

/// Mistakes in how passes are scheduled.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeliveryFaults {
    /// A message returns while the lease of its crashed invocation is still live.
    pub short_visibility: bool,
    /// The sweep runs its pass itself, so nothing repeats one that crashes.
    pub sweeps_without_message: bool,
    /// No comparison follows a write that outlived its lease.
    pub loses_second_looks: bool,
}

impl Saboteur for DeliveryFaults {
    fn delivery_faults(&self) -> DeliveryFaults {
        *self
    }
}

/// Edits every plan before the engine applies it.
#[derive(Clone, Copy)]
pub struct Tampering(pub fn(&mut Plan));

impl Saboteur for Tampering {
    fn format(&self, honest: Arc<dyn Format>) -> Arc<dyn Format> {
        Arc::new(TamperedFormat {
            honest,
            plan: |honest, context| honest.plan(context),
            edit: self.0,
        })
    }
}

type Planner = for<'a> fn(&'a dyn Format, Context<'a>) -> BoxFuture<'a, Result<Plan>>;

/// Makes every plan itself, with the honest format's help.
#[derive(Clone, Copy)]
pub struct Replanning(pub Planner);

impl Saboteur for Replanning {
    fn format(&self, honest: Arc<dyn Format>) -> Arc<dyn Format> {
        Arc::new(TamperedFormat {
            honest,
            plan: self.0,
            edit: |_| {},
        })
    }
}

struct TamperedFormat {
    honest: Arc<dyn Format>,
    plan: Planner,
    edit: fn(&mut Plan),
}

#[async_trait]
impl Format for TamperedFormat {
    fn name(&self) -> &'static str {
        self.honest.name()
    }

    fn table_of<'k>(&self, key: &'k str) -> Option<&'k str> {
        self.honest.table_of(key)
    }

    fn concerns(&self, key: &str, scope: Scope) -> bool {
        self.honest.concerns(key, scope)
    }

    fn is_routine_deletion(&self, key: &str) -> bool {
        self.honest.is_routine_deletion(key)
    }

    fn is_write_once(&self, key: &str) -> bool {
        self.honest.is_write_once(key)
    }

    fn points_at(&self, key: &str, bytes: &[u8], object: &str) -> bool {
        self.honest.points_at(key, bytes, object)
    }

    fn is_data(&self, key: &str) -> bool {
        self.honest.is_data(key)
    }

    fn step_kind(&self, stage: &Stage) -> Option<StepKind> {
        self.honest.step_kind(stage)
    }

    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        self.honest.scrub(context).await
    }

    async fn is_table(&self, folder: &Reader, first_page: &Page) -> Result<bool> {
        self.honest.is_table(folder, first_page).await
    }

    async fn plan(&self, context: Context<'_>) -> Result<Plan> {
        let mut plan = (self.plan)(self.honest.as_ref(), context).await?;
        (self.edit)(&mut plan);
        Ok(plan)
    }

    async fn is_unchanged(&self, source: &Reader, scope: Scope, cursor: &Cursor) -> Result<bool> {
        self.honest.is_unchanged(source, scope, cursor).await
    }

    fn has_put_off_work(&self, cursor: &Cursor) -> bool {
        self.honest.has_put_off_work(cursor)
    }

    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>> {
        self.honest.metadata_objects(mirror).await
    }
}
