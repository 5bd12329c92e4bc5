//! Edits of a plan's stages, which are picked by what they do.

use lakemirror_engine::plan::{Cause, StepKind};
use lakemirror_engine::{Format, Plan, Stage};
use lakemirror_hudi::Hudi;

pub const ARCHIVED: StepKind = StepKind::Discard(Cause::Archived);
pub const CLEANED: StepKind = StepKind::Discard(Cause::Cleaned);
pub const UNDONE: StepKind = StepKind::Discard(Cause::Undone);

pub trait Pick: Copy {
    fn picks(self, stage: &Stage) -> bool;
}

impl Pick for StepKind {
    fn picks(self, stage: &Stage) -> bool {
        Hudi.step_kind(stage) == Some(self)
    }
}

/// One step of the data table, for a rule that orders two steps of one kind.
impl Pick for &str {
    fn picks(self, stage: &Stage) -> bool {
        let named = Stage {
            purpose: self.to_owned(),
            writes: Vec::new(),
            cursor: None,
        };
        assert!(Hudi.step_kind(&named).is_some(), "no step is `{self}`");
        stage.name() == self
    }
}

impl<A: Pick, B: Pick> Pick for (A, B) {
    fn picks(self, stage: &Stage) -> bool {
        self.0.picks(stage) || self.1.picks(stage)
    }
}

#[derive(Clone, Copy)]
pub struct Any;

impl Pick for Any {
    fn picks(self, _: &Stage) -> bool {
        true
    }
}

/// Stages that write only under this prefix.
#[derive(Clone, Copy)]
pub struct Under(pub &'static str);

impl Pick for Under {
    fn picks(self, stage: &Stage) -> bool {
        stage.writes.iter().all(|it| it.key().starts_with(self.0))
    }
}

/// Each stage then waits for the one before it, so that an edit changes only what it names.
fn each_list(plan: &mut Plan, edit: impl Fn(&mut Vec<Stage>)) {
    for stages in [&mut plan.stages, &mut plan.redo] {
        (stages.iter_mut()).for_each(|stage| stage.purpose = stage.name().to_owned());
        edit(stages);
    }
}

/// Takes away one edge: these stages no longer wait for the ones before them.
pub fn hurry(plan: &mut Plan, pick: impl Pick) {
    let stages = plan.stages.iter_mut().chain(&mut plan.redo);
    stages
        .filter(|it| pick.picks(it))
        .for_each(Stage::join_previous);
}

pub fn has(plan: &Plan, pick: impl Pick) -> bool {
    plan.stages
        .iter()
        .chain(&plan.redo)
        .any(|it| pick.picks(it))
}

pub fn leave_out(plan: &mut Plan, pick: impl Pick) {
    each_list(plan, |stages| stages.retain(|stage| !pick.picks(stage)));
}

/// Moves the `early` stages in front of the first `late` one.
pub fn hoist(plan: &mut Plan, early: impl Pick, late: impl Pick) {
    each_list(plan, |stages| {
        if let Some(first) = stages.iter().position(|stage| late.picks(stage)) {
            stages[first..].sort_by_key(|stage| !early.picks(stage));
        }
    });
}

/// Moves these stages to the end.
pub fn postpone(plan: &mut Plan, pick: impl Pick) {
    each_list(plan, |stages| stages.sort_by_key(|it| pick.picks(it)));
}

/// Puts these stages into another order, in the places that they had.
pub fn rearrange(plan: &mut Plan, pick: impl Pick, arrange: fn(&mut Vec<Stage>)) {
    each_list(plan, |stages| {
        let mut picked: Vec<Stage> = stages.iter().filter(|it| pick.picks(it)).cloned().collect();
        arrange(&mut picked);
        let places = stages.iter_mut().filter(|stage| pick.picks(stage));
        places.zip(picked).for_each(|(place, stage)| *place = stage);
    });
}

/// Lets the writes of these stages run together, in the place of the first.
pub fn merge(plan: &mut Plan, pick: impl Pick) {
    rearrange(plan, pick, |stages| {
        let writes = stages
            .iter_mut()
            .flat_map(|it| std::mem::take(&mut it.writes));
        let writes = writes.collect();
        if let Some(first) = stages.first_mut() {
            first.writes = writes;
        }
    });
}
