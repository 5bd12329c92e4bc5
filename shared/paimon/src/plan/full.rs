//! A full plan: compares all that the mirror's records reach, or will, with listings of both sides.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Result};

use super::comparison::Comparison;
use super::files::Files;
use super::matcher::Matcher;
use super::{keeping, others};
use crate::diff::schemas;
use crate::inventory::{Inventory, find_stand_ins};
use crate::manifests::{Manifests, Root};
use crate::names::{Branch, Name};
use crate::walk::Walk;

/// Moves incoming roots that are not whole to `diff.unreadable`.
pub async fn files(sides: &mut Comparison<'_>, manifests: &mut Manifests<'_>) -> Result<Files> {
    let context = sides.context;
    let mirrored = sides.mirror.root_names();
    let (mut theirs, mut ours, (), ()) = futures::try_join!(
        Inventory::list(context.source, context.scope),
        Inventory::list(context.mirror, context.scope),
        sides.source.load(sides.heads.clone()),
        sides.mirror.load(mirrored.clone()),
    )?;
    sides.diff.undo_outdated(&sides.mirror);
    let mut incoming = sides.diff.incoming_roots(&sides.source);
    let mut held = (sides.mirror).roots(mirrored.iter().filter(|name| !sides.diff.drops(name)));
    let of_lost_branches = keeping::roots_of_lost_branches(sides);
    manifests
        .load(&[&incoming[..], &held, &of_lost_branches].concat(), None)
        .await?;
    let (manifests, layout) = (&*manifests, &manifests.layout);
    find_stand_ins(
        &mut [&mut theirs, &mut ours],
        &layout.partitioning,
        manifests.named_files(),
    );
    let mut matcher = Matcher::new(context, manifests, &theirs, &ours);

    let witnessed = matcher.check_witnesses(sides, &of_lost_branches);
    if !sides.diff.undone.is_empty() || !sides.diff.expired.is_empty() {
        witnessed.clone()?;
    }
    let mut walk = Walk::new(manifests);
    matcher.claim_incoming(&mut walk, sides, &incoming)?;
    incoming.retain(|root| sides.diff.incoming.contains_key(&root.name));
    held.retain(|root| !sides.diff.displaces(&root.name));
    let staying = mirrored.iter().filter(|name| !sides.diff.displaces(name));
    // A root that cannot be read might reach anything.
    let knows_all = matcher.claim_held(&mut walk, &held) && held.len() == staying.count();
    keep_schemas_in_use(sides, manifests, &[&held[..], &incoming].concat()).await?;
    (sides.diff.unreadable).retain(|name, _| !sides.source.is_below_earliest(name));
    matcher.compare_content(held.is_empty()).await?;

    let is_unreached = |object: &&Object| !matcher.reached.contains(object.key.as_str());
    let unreached: Vec<&Object> = ours.files().filter(is_unreached).collect();
    let precious = matcher
        .precious(sides, &unreached, &of_lost_branches)
        .await?;
    let lost = match context.adopting || matcher.files.copies.is_empty() {
        true => BTreeSet::new(),
        false => matcher.keys_reached(&held).0,
    };
    let mut files = Files {
        precious,
        lost,
        ..matcher.files
    };
    // Without a whole snapshot, nothing shows that the source is not being deleted.
    let has_witness = witnessed.is_ok() && !sides.heads.is_empty()
        || context.adopting
        || context.depth.is_resync();
    if knows_all && has_witness {
        files.garbage = unreached.into_iter().cloned().collect();
    }
    if sides.heads.is_empty() {
        files
            .doubts
            .extend(others::unexplained_manifests(context, &theirs, &ours));
    }
    others::copy(context, &theirs, &ours, &mut files);
    files.precious = keeping::not_yet_kept(context.mirror, files.precious).await?;
    Ok(files)
}

/// Takes out of `diff.undone` the schemas that `roots` still need.
async fn keep_schemas_in_use(
    sides: &mut Comparison<'_>,
    manifests: &Manifests<'_>,
    roots: &[Root],
) -> Result<()> {
    let both = [&sides.source, &sides.mirror];
    let used = schemas::in_use(&sides.diff.pruned, roots, both, &manifests.layout).await?;
    // A branch loses its schemas one by one when it is dropped.
    if let Some(schema) = used.iter().find(|name| name.branch == Branch::Main) {
        return Err(sides.losses().schema_in_use(schema));
    }
    let unused = &sides.diff.pruned - &used;
    // A fast-forward deletes the newest schemas before it copies them back. A root needs its own
    // schema, and its files may need any earlier one.
    for schema in roots.iter().map(Root::schema).collect::<BTreeSet<_>>() {
        let is_in_use = |name: &Name| name.branch == schema.branch && *name <= schema;
        (sides.diff.undone).retain(|name| unused.contains(name) || !is_in_use(name));
    }
    Ok(())
}
