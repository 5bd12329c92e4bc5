//! Stages that wait only for what they need.
//!
//! Each stage is given a wave, and the stages of one wave land together. So a plan takes as many
//! round trips as its longest chain.

use lakemirror_engine::Stage;

/// How many waves have landed.
pub(super) type Wave = usize;

#[derive(Default)]
pub(super) struct Schedule {
    stages: Vec<(Wave, Stage)>,
    end: Wave,
}

impl Schedule {
    /// When all stages so far have landed.
    pub fn end(&self) -> Wave {
        self.end
    }

    /// Adds stages that follow one another from `start` on, and returns when they have landed.
    pub fn chain(&mut self, start: Wave, stages: Vec<Stage>) -> Wave {
        let mut next = start;
        for mut stage in stages {
            next += usize::from(next == start || !stage.joins_previous());
            stage.purpose.truncate(stage.name().len());
            self.stages.push((next, stage));
        }
        self.end = self.end.max(next);
        next
    }

    /// As [`Schedule::chain`], after all stages so far.
    pub fn append(&mut self, stages: Vec<Stage>) -> Wave {
        self.chain(self.end, stages)
    }

    pub fn into_stages(mut self) -> Vec<Stage> {
        self.stages.sort_by_key(|(wave, _)| *wave);
        let mut last = None;
        let stages = self.stages.into_iter().map(|(wave, mut stage)| {
            if last.replace(wave) == Some(wave) {
                stage.join_previous();
            }
            stage
        });
        stages.collect()
    }
}
