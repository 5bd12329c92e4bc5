//! The objects of a table as of one snapshot, in the order in which they are written.

use std::collections::BTreeSet;

use lakemirror_engine::past::{Lack, Piece, Recipe};
use lakemirror_engine::reserved::fingerprint;
use lakemirror_engine::{Problem, Result};

use super::commits::BranchState;
use super::files::Files;
use crate::layout::File;
use crate::metadata::Schema;
use crate::names::{Chain, Item};

/// They go by the writer's clock, not by the time of the snapshot.
const EXPIRING: [&str; 2] = ["partition.expiration-time", "record-level.expire-time"];

/// The main branch is the first of `branches`.
pub async fn of(branches: &[BranchState<'_>], files: &Files) -> Result<Result<Recipe, Lack>> {
    let (mut recipe, mut missing) = (Recipe::default(), None);
    let mut added = BTreeSet::new();
    for head in branches.iter().filter_map(|it| it.head) {
        let mut add = |file: &File| {
            match files.find(file)? {
                Some(held) if added.insert(fingerprint(&held.key)) => {
                    recipe.add(&Piece::copy(held.key, &held.object))
                }
                Some(_) => {}
                None => missing = Some(file.key.clone()),
            }
            Ok(())
        };
        if let Err(lack) = files.each_needed(&head.root, &mut add).await? {
            return Ok(Err(lack));
        }
        for held in files.optional(&head.root).await? {
            if added.insert(fingerprint(&held.key)) {
                recipe.add(&Piece::copy(held.key, &held.object));
            }
        }
    }
    if let Some(key) = missing {
        return Ok(Err(format!(
            "it needs {key}, which the mirror does not have"
        )));
    }
    for BranchState {
        branch,
        head,
        schemas,
    } in branches.iter().rev()
    {
        if let Some(head) = head {
            recipe.then(Piece::copy(head.root.name.to_string(), &head.object));
            for hint in [
                Item::Earliest(Chain::Snapshots),
                Item::Latest(Chain::Snapshots),
            ] {
                recipe.then(Piece::bytes(
                    branch.name(hint).to_string(),
                    head.root.snapshot.id.to_string(),
                ));
            }
        }
        // The newest first, so that a reader never takes an older one for the table's.
        for (id, saved) in schemas.iter().rev() {
            recipe.then(Piece::copy(
                branch.name(Item::Schema(*id)).to_string(),
                &saved.object,
            ));
        }
    }
    let newest = branches
        .first()
        .and_then(|main| main.schemas.values().next_back());
    recipe.warnings.extend(
        newest
            .into_iter()
            .flat_map(|it| expiry_warnings(&it.schema)),
    );
    Ok(Ok(recipe))
}

fn expiry_warnings(schema: &Schema) -> impl Iterator<Item = Problem> {
    EXPIRING.into_iter().filter_map(|option| {
        Some(Problem::invalid(
            format!("the option '{option}'"),
            format!(
                "it is '{}', so the first writer may expire what was just restored",
                schema.option(option)?
            ),
            "Remove the option before you write to the table",
        ))
    })
}
