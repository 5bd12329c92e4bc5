//! The objects that no snapshot names, and that fit no rule.

use lakemirror_engine::{Context, Object, Problem};

use super::files::Files;
use crate::inventory::Inventory;
use crate::kinds::{Kind, STRAY};
use crate::layout::Tier;

/// Unknown objects are copied and never deleted: the mirror's owner may have put one there.
pub fn copy(context: Context, theirs: &Inventory, ours: &Inventory, files: &mut Files) {
    let is_news = |object: &&Object| {
        let differs = ours
            .get(&object.key)
            .is_none_or(|it| object.may_differ_from(it));
        // One that changed while it was copied is left to the next pass.
        differs && !context.missing.contains(&object.key)
    };
    for object in theirs.of_kind(Kind::Unknown).filter(is_news) {
        files.others.push(object.into());
        files.precious.extend(ours.get(&object.key).cloned());
    }
    files
        .warnings
        .extend(theirs.of_kind(Kind::Stray).map(|object| {
            Problem::invalid(
                context.source.url(&object.key),
                format!("it is not mirrored, because {STRAY}"),
                "Move it out of that folder",
            )
        }));
}

/// A doubt about a source without any snapshot, if something was committed to it all the same.
pub fn unexplained_manifests(
    context: Context,
    theirs: &Inventory,
    ours: &Inventory,
) -> Option<Problem> {
    let mut manifests = theirs.files().filter(|it| Tier::of(&it.key) != Tier::Data);
    // Those that the mirror has were a dropped branch's.
    manifests.find(|manifest| ours.get(&manifest.key).is_none())?;
    Some(Problem::invalid(
        context.source.url("snapshot"),
        "the table has manifests and no snapshot file, so its mirror is empty",
        "If its catalog keeps snapshots elsewhere, leave it out with --exclude",
    ))
}
