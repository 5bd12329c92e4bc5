//! Planning without a lease and without any write, to the mirror or the state.

use crate::engine::{Budget, Engine, Preview, Request};
use crate::format::plan::{Next, Plan, Stage};
use crate::pass::decide::{Action, Aim};
use crate::pass::table::Pass;
use crate::problem::Result;
use crate::state::TableRecord;

impl Engine {
    /// What a pass would do. It takes no lease and writes nothing.
    pub async fn preview(&self, request: &Request<'_>) -> Result<Preview> {
        Box::pin(self.preview_plans(request, usize::MAX)).await
    }

    /// As [`Engine::preview`], but only as far as shows whether a pass could begin.
    pub async fn preview_first_plan(&self, request: &Request<'_>) -> Result<Preview> {
        Box::pin(self.preview_plans(request, 1)).await
    }

    async fn preview_plans(&self, request: &Request<'_>, most: usize) -> Result<Preview> {
        let engine = self.acting_for(request.subscription);
        let budget = Budget::unlimited("preview");
        let mut pass = Pass::open(&engine, request, &budget)?;
        let record = self.state.table(&request.mirror()).await?;
        let mut record = record.unwrap_or_else(|| TableRecord::new(request.mirror()));
        record.checkpoint.interrupted |= record.lease.is_some();
        pass.resume(&record);
        pass.preview(most).await
    }
}

impl Pass<'_> {
    async fn preview(mut self, most: usize) -> Result<Preview> {
        let mut preview = Preview::default();
        let mut aim = Aim::Follow;
        while preview.plans.len() < most {
            let (plan, can_go_on) = match self.decide(aim).await?.1 {
                Action::StayPromoted => {
                    preview.promoted = true;
                    break;
                }
                Action::AwaitTable | Action::OutwaitDelete(_) => break,
                Action::WithdrawShares(_) => {
                    (self.checkpoint.handing_out, self.checkpoint.sharing) = (None, false);
                    continue;
                }
                Action::FinishRedo => (unfinished(Vec::new()), false),
                Action::Retire(stages) => (unfinished(stages), false),
                Action::Clear(clearing) => (unfinished(clearing.stages), false),
                // A scrub needs a mirror that is in sync.
                Action::Apply(plan) if plan.is_empty() && plan.next == Next::Done => {
                    let is_due = aim == Aim::Follow && self.scrub_is_due();
                    aim = Aim::Scrub;
                    (*plan, is_due)
                }
                Action::Apply(plan) => {
                    let can_go_on = plan.backfill && self.moves_cursor(&plan);
                    (*plan, can_go_on)
                }
                Action::Mend(mut plan) => {
                    let can_go_on = self.moves_cursor(&plan);
                    plan.last_instant = preview.plans.last().and_then(|it| it.last_instant.clone());
                    (*plan, can_go_on)
                }
            };
            self.checkpoint.cursor = plan.cursor.clone();
            preview.plans.push(plan);
            if !can_go_on {
                break;
            }
        }
        Ok(preview)
    }

    /// Only a plan that moves its cursor can be followed without its writes.
    fn moves_cursor(&self, plan: &Plan) -> bool {
        plan.next == Next::More && plan.cursor != self.checkpoint.cursor
    }
}

fn unfinished(stages: Vec<Stage>) -> Plan {
    Plan {
        stages,
        next: Next::More,
        backfill: true,
        ..Plan::default()
    }
}
