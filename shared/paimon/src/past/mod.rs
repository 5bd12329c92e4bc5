//! A table as of any snapshot that a replica has seen. Expired and undone snapshots are set aside
//! with their manifests, so only data can be missing.

mod commits;
mod files;
mod recipe;
mod schemas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use lakemirror_engine::past::{Fate, Holdings, Lack, Past, Point, Recipe};
use lakemirror_engine::{Result, Time};

use crate::layout::{File, Layout};
use commits::Commits;
use files::Files;

pub async fn read(holdings: Arc<Holdings>, generation: u32) -> Result<Option<Box<dyn Past>>> {
    let Some(commits) = Commits::read(&holdings, generation).await? else {
        return Ok(None);
    };
    let (indexes, points) = commits.points(generation).into_iter().unzip();
    Ok(Some(Box::new(PaimonPast {
        files: Files::new(holdings, Layout::of(commits.newest_schema())),
        commits,
        points,
        indexes,
    })))
}

struct PaimonPast {
    commits: Commits,
    files: Files,
    points: Vec<Point>,
    /// Each point's index among the commits.
    indexes: Vec<usize>,
}

#[async_trait]
impl Past for PaimonPast {
    fn points(&self) -> &[Point] {
        &self.points
    }

    async fn lacks(&self) -> Result<Vec<Option<Lack>>> {
        let (mut lacks, mut known) = (Vec::new(), BTreeMap::new());
        for index in &self.indexes {
            let mut lack = None;
            match self.commits.state(*index) {
                Err(cause) => lack = Some(cause),
                Ok(branches) => {
                    for head in branches.iter().filter_map(|it| it.head) {
                        lack = lack.or(self.files.lack(&head.root, &mut known).await?);
                    }
                }
            }
            lacks.push(lack);
        }
        Ok(lacks)
    }

    async fn recipe(&self, point: usize) -> Result<Result<Recipe, Lack>> {
        match self.commits.state(self.indexes[point]) {
            Ok(branches) => recipe::of(&branches, &self.files).await,
            Err(lack) => Ok(Err(lack)),
        }
    }

    async fn fates(
        &self,
        point: Option<usize>,
        by: Time,
        hear: &mut (dyn for<'k> FnMut(&'k str, Fate) + Send),
    ) -> Result<()> {
        let mut read = BTreeSet::new();
        for commit in self.commits.all().iter().filter(|it| it.time <= by) {
            let mut written = |key: &str| hear(key, Fate::Written);
            self.files
                .each_named(&commit.root, &mut read, &mut written)
                .await?;
        }
        // A rollback can bring a file back, so the newest snapshots count too.
        let moments = point.map(|_| [by, Time::MAX_UTC]).into_iter().flatten();
        let heads: Vec<_> = moments.flat_map(|at| self.commits.heads_at(at)).collect();
        for head in heads {
            let mut needed = |file: &File| {
                let held = self.files.find(file)?;
                hear(held.as_ref().map_or(&*file.key, |it| &it.key), Fate::Needed);
                Ok(())
            };
            if let Err(lack) = self.files.each_needed(&head.root, &mut needed).await? {
                return Err(self.files.cannot_tell(&head.root, &lack));
            }
        }
        Ok(())
    }
}
