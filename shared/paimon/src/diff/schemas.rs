//! Which of the schemas that were deleted or replaced are still needed.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::{Result, Scope};

use crate::layout::Layout;
use crate::manifests::{Manifests, Root};
use crate::names::{Branch, Item, Name};
use crate::records::Records;
use crate::walk::Walk;

/// Those of `schemas` that one of `roots` or of its files was written with. A root that cannot be
/// followed may use any.
pub async fn in_use(
    schemas: &BTreeSet<Name>,
    roots: &[Root],
    [source, mirror]: [&Records<'_>; 2],
    layout: &Layout,
    files_at_once: usize,
) -> Result<BTreeSet<Name>> {
    if schemas.is_empty() {
        return Ok(BTreeSet::new());
    }
    // Only manifests say which schema a file has, so scope `timeline` reads them too.
    let readers = vec![mirror.reader, source.reader];
    let mut manifests = Manifests::new(readers, layout.clone(), Scope::Table);
    let mut used = BTreeSet::new();
    for shard in manifests.shards(roots, None, files_at_once).await? {
        let mut manifests = manifests.narrowed(shard);
        manifests.load(roots, None).await?;
        used.extend(
            used_by(&manifests, roots, [source, mirror]).unwrap_or_else(|| schemas.clone()),
        );
    }
    Ok(&used & schemas)
}

fn used_by(
    manifests: &Manifests,
    roots: &[Root],
    [source, mirror]: [&Records<'_>; 2],
) -> Option<BTreeSet<Name>> {
    let written_with: BTreeMap<&str, u64> = (manifests.all_changes())
        .map(|change| (&*change.file.key, change.schema_id.cast_unsigned()))
        .collect();

    let mut used = BTreeSet::new();
    for branch in BTreeSet::from_iter(roots.iter().map(|root| &root.name.branch)) {
        let (mut walk, mut ids) = (Walk::new(manifests), BTreeSet::new());
        for root in roots.iter().filter(|root| root.name.branch == *branch) {
            ids.insert(root.snapshot.schema_id);
            let reach = walk.visit(root).ok()?;
            ids.extend(
                reach
                    .files()
                    .filter_map(|file| written_with.get(&*file.key)),
            );
            walk.settle(root, |_| true);
        }
        // A branch of Paimon 0.8 has one schema, and reads older files with the main branch's.
        used.extend(
            ids.into_iter()
                .map(|id| match branch.name(Item::Schema(id)) {
                    own if source.has(&own) || mirror.has(&own) => own,
                    _ => Branch::Main.name(Item::Schema(id)),
                }),
        );
    }
    Some(used)
}
