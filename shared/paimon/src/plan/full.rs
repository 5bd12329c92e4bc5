//! A full plan: compares all that the mirror's records reach, or will, with listings of both sides.
//! A table with more keys than fit one plan is compared in the pieces of a [`Survey`].

use std::collections::BTreeSet;

use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{Object, Problem, Result, Scope, Transfer};

use super::comparison::Comparison;
use super::files::Files;
use super::matcher::Matcher;
use super::piece::{self, Piece};
use super::{keeping, others};
use crate::diff::schemas;
use crate::inventory::{Inventory, find_stand_ins};
use crate::layout::Tier;
use crate::manifests::{Manifests, Root};
use crate::names::{Branch, Name};
use crate::survey::{Refusal, Round, Survey};
use crate::walk::Walk;

/// The files of the whole table, or of the next piece of a large one. Moves incoming roots that
/// are not whole to `diff.unreadable`. A piece takes the `stored` survey with it; one that is
/// stuck stays, so that every plan is of the whole table while it lasts.
pub async fn files(
    sides: &mut Comparison<'_>,
    manifests: &mut Manifests<'_>,
    stored: &mut Option<Survey>,
) -> Result<Files> {
    let context = sides.context;
    let purpose = piece::purpose(context);
    stored.take_if(|survey| survey.purpose != purpose);
    let is_stuck = stored.as_ref().is_some_and(Survey::is_stuck);
    let survey = (stored.take_if(|_| !is_stuck)).unwrap_or_else(|| Survey::new(purpose));
    let list_range = async {
        match context.scope == Scope::Table && !is_stuck {
            true => piece::list_range(context, survey.after.as_deref())
                .await
                .map(Some),
            false => Ok(None),
        }
    };
    let mirrored = sides.mirror.root_names();
    let (range, (), ()) = futures::try_join!(
        list_range,
        sides.source.load(sides.heads.clone()),
        sides.mirror.load(mirrored),
    )?;
    undo_outdated(sides, manifests).await?;
    let whole = match range {
        Some(range) if range.after.is_none() && range.end.is_none() => {
            Some(Inventory::of_pairs(range.pairs))
        }
        Some(range) => {
            if let Some(files) = compare_piece(sides, manifests, survey, range).await? {
                return Ok(files);
            }
            None
        }
        None => None,
    };
    let (mut theirs, mut ours) = match whole {
        Some(listed) => listed,
        None => futures::try_join!(
            Inventory::list(context.source, context.scope),
            Inventory::list(context.mirror, context.scope),
        )?,
    };
    load(sides, manifests, [&mut theirs, &mut ours]).await?;
    let has_expired = !sides.diff.expired.is_empty();
    compare(sides, manifests, [&theirs, &ours], has_expired, None).await
}

/// `None` if only a comparison of the whole table will do.
async fn compare_piece(
    sides: &mut Comparison<'_>,
    manifests: &mut Manifests<'_>,
    survey: Survey,
    range: KeyRange,
) -> Result<Option<Files>> {
    let expired = sides.diff.expired.clone();
    let mut listed = piece::choose(sides, manifests, survey, range).await?;
    let manifests = &mut manifests.narrowed(listed.view);
    load(sides, manifests, [&mut listed.theirs, &mut listed.ours]).await?;
    let inventories = [&listed.theirs, &listed.ours];
    if piece::splits_a_stand_in(sides, manifests, inventories).await? {
        sides.diff.expired = expired;
        return Ok(None);
    }
    let (has_expired, piece) = (!expired.is_empty(), Some(listed.piece));
    let files = compare(sides, manifests, inventories, has_expired, piece);
    files.await.map(Some)
}

async fn undo_outdated(sides: &mut Comparison<'_>, manifests: &Manifests<'_>) -> Result<()> {
    let replaced = sides.diff.replaced_schemas(&sides.mirror);
    let leaving = sides.diff.leaving_roots(&sides.source, &sides.mirror);
    let both = [&sides.source, &sides.mirror];
    let at_once = sides.context.settings.files_per_plan.get();
    let used = schemas::in_use(&replaced, &leaving, both, &manifests.layout, at_once).await?;
    sides.diff.undo_outdated(leaving, &used);
    Ok(())
}

/// The mirror's roots that stay, or are replaced.
fn held_roots(sides: &Comparison) -> Vec<Root> {
    let mirrored = sides.mirror.root_names();
    (sides.mirror).roots(mirrored.iter().filter(|name| !sides.diff.drops(name)))
}

async fn load(
    sides: &Comparison<'_>,
    manifests: &mut Manifests<'_>,
    mut inventories: [&mut Inventory; 2],
) -> Result<()> {
    let roots = [
        sides.diff.incoming_roots(&sides.source),
        held_roots(sides),
        keeping::roots_of_lost_branches(sides),
    ];
    manifests.load(&roots.concat(), None).await?;
    let in_view = manifests
        .named_files()
        .filter(|it| manifests.view.shows(it));
    find_stand_ins(&mut inventories, &manifests.layout.partitioning, in_view);
    Ok(())
}

async fn compare(
    sides: &mut Comparison<'_>,
    manifests: &Manifests<'_>,
    [theirs, ours]: [&Inventory; 2],
    has_expired: bool,
    mut piece: Option<Piece>,
) -> Result<Files> {
    let context = sides.context;
    let mirrored = sides.mirror.root_names();
    let (mut incoming, mut held) = (sides.diff.incoming_roots(&sides.source), held_roots(sides));
    let of_lost_branches = keeping::roots_of_lost_branches(sides);
    let mut matcher = Matcher::new(context, manifests, theirs, ours);

    let witnessed = matcher.check_witnesses(sides, &of_lost_branches);
    if !sides.diff.undone.is_empty() || has_expired {
        witnessed.clone()?;
    }
    let known_flaw = |root: &Root| {
        let refusal = piece::known_flaw(sides, &piece.as_ref()?.survey, root)?;
        Some((root.clone(), refusal.clone()))
    };
    let mut flawed: Vec<_> = incoming.iter().filter_map(known_flaw).collect();
    incoming.retain(|root| known_flaw(root).is_none());
    let mut walk = Walk::new(manifests);
    flawed.extend(matcher.claim_incoming(&mut walk, sides, &incoming)?);
    for (root, refusal) in &flawed {
        refuse(sides, &root.name, refusal);
    }
    incoming.retain(|root| sides.diff.incoming.contains_key(&root.name));
    held.retain(|root| !sides.diff.displaces(&root.name));
    let staying = mirrored.iter().filter(|name| !sides.diff.displaces(name));
    // A root that cannot be read might reach anything.
    let knows_all = matcher.claim_held(&mut walk, &held) && held.len() == staying.count();
    let served = [&held[..], &incoming].concat();
    let doubts = keep_schemas_in_use(sides, manifests, &served).await?;
    overlook_expired(sides);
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
        doubts,
        refused: flawed.len(),
        ..matcher.files
    };
    // Without a whole snapshot, nothing shows that the source is not being deleted.
    let has_witness = witnessed.is_ok() && !sides.heads.is_empty()
        || context.adopting
        || context.depth.is_resync();
    if knows_all && has_witness {
        files.garbage = unreached.into_iter().cloned().collect();
    } else {
        files.spares_garbage = witnessed.is_err() && !unreached.is_empty();
    }
    if sides.heads.is_empty() {
        files
            .doubts
            .extend(others::unexplained_manifests(context, theirs, ours));
    }
    others::copy(context, theirs, ours, &mut files);
    files.precious = keeping::not_yet_kept(context.mirror, files.precious).await?;
    if let Some(Piece { survey, .. }) = &mut piece {
        survey.note(&incoming, &flawed, &files.warnings);
        survey.keep_anchors_of(&served);
        files.warnings.clone_from(&survey.warnings);
        // A head that went while it was read says nothing of the next round's.
        survey.left_garbage |= files.spares_garbage && sides.source.lost_any();
        // Most lists of a busy table will have expired before the copying ends.
        if survey.round == Round::Copying {
            (files.copies).retain(|key, _| Tier::of(key) == Tier::Data || files.lost.contains(key));
        }
        let whole_list = |copy: &Transfer| {
            let bytes = manifests.bytes_of_list(&copy.key)?;
            (bytes.len() as u64 == copy.size).then(|| (copy.key.clone(), bytes.clone()))
        };
        files.lists = files.copies.values().filter_map(whole_list).collect();
    }
    Ok(Files { piece, ..files })
}

pub fn refuse(sides: &mut Comparison, root: &Name, Refusal { key, cause, .. }: &Refusal) {
    let problem = Problem::invalid(
        sides.context.source.url(&root.to_string()),
        format!("it is not mirrored, because {key} {cause} in the source"),
        "Unless the source is expiring it, put that file back or roll the table back",
    );
    sides.diff.incoming.remove(root);
    sides.diff.unreadable.insert(root.clone(), problem);
}

pub fn overlook_expired(sides: &mut Comparison) {
    (sides.diff.unreadable).retain(|name, _| !sides.source.is_below_earliest(name));
}

/// Takes out of `diff.undone` the schemas that `roots` still need. Returns a doubt for each that a
/// branch has lost.
async fn keep_schemas_in_use(
    sides: &mut Comparison<'_>,
    manifests: &Manifests<'_>,
    roots: &[Root],
) -> Result<Vec<Problem>> {
    let both = [&sides.source, &sides.mirror];
    let at_once = sides.context.settings.files_per_plan.get();
    let used = schemas::in_use(&sides.diff.pruned, roots, both, &manifests.layout, at_once).await?;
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
    let lost = |schema: &Name| {
        Problem::invalid(
            sides.context.source.url(&schema.to_string()),
            "the source has lost this schema, which its branch still uses",
            "The mirror keeps it: put it back in the source, or drop the branch",
        )
    };
    Ok(used.iter().map(lost).collect())
}
