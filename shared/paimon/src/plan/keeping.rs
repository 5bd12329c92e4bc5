//! Which data is set aside before it leaves the mirror. Expired and rolled-back data is not, so
//! that erasures reach the replica.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Reader, Result, reserved};

use super::comparison::Comparison;
use crate::manifests::Root;
use crate::names::{Branch, Item, Name};

/// Whether something other than an expiry or a rollback may be why the source lacks a file.
pub async fn may_have_lost_data(sides: &Comparison<'_>) -> Result<bool> {
    let Comparison {
        context,
        mirror,
        diff,
        ..
    } = sides;
    if context.adopting || context.depth.is_resync() {
        return Ok(true);
    }
    if mirror.first_schema().is_none() {
        // What lies in a mirror without records is the last generation's, if there was one.
        return Ok(!context
            .mirror
            .objects(reserved::GENERATIONS)
            .await?
            .is_empty());
    }
    // With no schema in common, nothing shows that the source is still the same table.
    let mut schemas = mirror.schema_ids(&Branch::Main).into_iter();
    Ok(schemas.all(|id| diff.displaces(&Branch::Main.name(Item::Schema(id)))))
}

/// The mirror's roots that a dropped or rolled-back branch takes with it.
///
/// `FileSystemBranchManager.dropBranch` deletes only the branch's folder. So does `rm -r` at first,
/// as `branch/` sorts before nearly everything, and the other branches are still whole then.
pub fn roots_of_lost_branches(sides: &Comparison) -> Vec<Root> {
    let is_lost = |name: &&Name| {
        let is_emptied = || sides.source.newest_snapshot(&name.branch).is_none();
        name.branch != Branch::Main && (matches!(name.item, Item::Numbered(..)) || is_emptied())
    };
    sides.mirror.roots(sides.diff.undone.iter().filter(is_lost))
}

/// Leaves out what an earlier plan has set aside, so that a large amount takes bounded plans.
pub async fn not_yet_kept(mirror: &Reader, mut objects: Vec<Object>) -> Result<Vec<Object>> {
    if objects.is_empty() {
        return Ok(objects);
    }
    let kept = mirror.objects(reserved::ASIDE).await?;
    let kept: BTreeSet<&str> = kept.iter().map(|object| object.key.as_str()).collect();
    let generations: BTreeSet<u32> = (kept.iter())
        .filter_map(|key| Some(reserved::original(key)?.0))
        .collect();
    objects.retain(|object| {
        let place = |generation: &u32| reserved::aside(*generation, &object.into());
        !generations
            .iter()
            .any(|it| kept.contains(place(it).as_str()))
    });
    Ok(objects)
}
