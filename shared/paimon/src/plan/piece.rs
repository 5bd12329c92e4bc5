//! What one plan of a [`Survey`] looks at, and whether it may publish.

use std::collections::BTreeSet;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::verification::{KeyRange, Pairs};
use lakemirror_engine::{Context, Intent, Object, Reader, Result};

use super::changed::{Anchor, beyond};
use super::comparison::Comparison;
use crate::inventory::Inventory;
use crate::kinds::{Kind, Kinds};
use crate::layout::{File, Tier};
use crate::manifests::{Manifests, Root};
use crate::names::{Item, MANIFESTS, Name, last_segment};
use crate::records::Records;
use crate::survey::{Refusal, Round, Survey};
use crate::view::{View, Window};
use crate::walk::Walk;

pub struct Piece {
    pub survey: Survey,
    /// The last key of its range; `None` for the last range.
    pub end: Option<String>,
    /// It adds, removes or leaves unreached files in ranges that are done.
    pub reaches_back: bool,
}

impl Piece {
    /// The survey if this piece lands only in part.
    pub fn broken_off(&self) -> Survey {
        let mut survey = self.survey.clone();
        survey.left_garbage |= self.reaches_back;
        survey
    }
}

/// A piece with the objects that it compares.
pub struct Listed {
    pub piece: Piece,
    pub view: View,
    pub theirs: Inventory,
    pub ours: Inventory,
}

/// The keys after `after`: so many that their copies fit one plan, with those of a few commits.
pub async fn list_range(context: Context<'_>, after: Option<&str>) -> Result<KeyRange> {
    let most = context.settings.files_per_plan.get();
    let mut pairs = Pairs::new(Some(context.source), context.mirror, "").after(after);
    let (mut room, mut range) = (most - most / 5, KeyRange::default());
    range.after = after.map(str::to_owned);
    loop {
        let more = pairs.range(room).await?;
        // Every piece holds all records and manifests anyway.
        let counts = |key: &str| Tier::of(key) == Tier::Data && Name::parse(key).is_none();
        room -= more.pairs.iter().filter(|pair| counts(&pair.key)).count();
        range.pairs.extend(more.pairs);
        range.end = more.end;
        if room == 0 || range.end.is_none() {
            return Ok(range);
        }
    }
}

pub fn purpose(context: Context<'_>) -> String {
    let accepts_losses = context.depth.is_resync().then_some(context.depth);
    format!("{:?} {accepts_losses:?}", context.intent())
}

/// `range` follows `survey.after`. This may put off `diff.expired`.
pub async fn choose(
    sides: &mut Comparison<'_>,
    manifests: &mut Manifests<'_>,
    mut survey: Survey,
    range: KeyRange,
) -> Result<Listed> {
    survey.forget_mended(sides.context.source).await?;
    let undoing = undoing(sides, &survey);
    let mut keys = None;
    if survey.publishes() && may_publish(sides, &survey, &undoing) {
        keys = arriving(sides, manifests, &survey).await?;
    }
    let goes_on = survey.round == Round::Copying && survey.undoing == undoing;
    if keys.is_none() && !goes_on {
        let newest = newest_snapshots(&sides.source);
        sides.source.load(newest.clone()).await?;
        let incoming = unrefused_roots(sides, &survey);
        survey.anchor(undoing, sides.source.roots(&newest), &incoming);
    }
    let (mut keys, mut leaves_garbage) = (keys.unwrap_or_default(), false);
    let is_prepared = survey.round == Round::Publishing && range.after.is_none();
    if survey.publishes() && !is_prepared && !sides.diff.expired.is_empty() {
        // Expiry is followed only once every piece has found the heads whole.
        if range.end.is_some() && sides.diff.may_defer_expiry(&sides.mirror) {
            sides.diff.expired.clear();
        } else {
            let leaving = leaving(sides, manifests).await?;
            leaves_garbage = leaving.is_none();
            survey.left_garbage |= leaves_garbage;
            keys.extend(leaving.into_iter().flatten());
        }
    }

    let range = (survey.round != Round::Anchoring).then_some(range);
    keys.retain(|key| range.as_ref().is_none_or(|range| !range.spans(key)));
    let context = sides.context;
    let reaches_back = (survey.after.as_ref())
        .is_some_and(|done| leaves_garbage || keys.first().is_some_and(|key| key <= done));
    let (mut theirs, mut ours) = futures::try_join!(
        outside_range(context.source, &keys),
        outside_range(context.mirror, &keys)
    )?;
    let view = View::Window(Window::new(range.as_ref(), keys));
    let (end, pairs) = range.map(|it| (it.end, it.pairs)).unwrap_or_default();
    theirs.retain(|object| view.shows_key(&object.key));
    ours.retain(|object| view.shows_key(&object.key));
    for pair in pairs {
        theirs.extend(pair.source);
        ours.extend(pair.mirror);
    }
    let kinds = kinds_among(context.source, [&theirs, &ours], &mut survey).await?;
    Ok(Listed {
        piece: Piece {
            survey,
            end,
            reaches_back,
        },
        view,
        theirs: Inventory::of_kinds(theirs, &kinds),
        ours: Inventory::of_kinds(ours, &kinds),
    })
}

/// A digest of the mirror's records that go or change other than by expiry; empty for none.
/// A refused root replaces nothing. A schema that the first piece to publish has left is in use.
fn undoing(sides: &Comparison, survey: &Survey) -> String {
    let Comparison { mirror, diff, .. } = sides;
    let has_published = survey.round == Round::Publishing && survey.after.is_some();
    let is_refused = |root: Root| known_flaw(sides, survey, &root).is_some();
    let stays = |name: &Name| match name.item {
        Item::Schema(_) => has_published,
        _ => !diff.drops(name) && sides.source.root(name).is_ok_and(is_refused),
    };
    let is_undone =
        |name: &&Name| diff.displaces(name) && !diff.expired.contains(name) && !stays(name);
    let names: Vec<String> = (mirror.names().filter(is_undone).map(Name::to_string)).collect();
    match names.is_empty() {
        true => String::new(),
        false => short_digest(&names.join(" ")),
    }
}

fn may_publish(sides: &Comparison, survey: &Survey, undoing: &str) -> bool {
    match survey.round {
        Round::Publishing => {
            undoing.is_empty() || survey.after.is_none() && survey.undoing == undoing
        }
        _ => {
            undoing.is_empty()
                && sides.context.intent() == Intent::Follow
                && sides.mirror.first_schema().is_some()
                && sides.diff.may_defer_expiry(&sides.mirror)
        }
    }
}

fn newest_snapshots(records: &Records) -> Vec<Name> {
    let branches = records.branches().into_iter();
    branches
        .filter_map(|it| records.newest_snapshot(&it))
        .collect()
}

/// The keys of the incoming roots' files that the mirror may lack; `None` if they are not few.
async fn arriving(
    sides: &Comparison<'_>,
    manifests: &mut Manifests<'_>,
    survey: &Survey,
) -> Result<Option<BTreeSet<String>>> {
    let mut anchors = survey.anchors();
    if anchors.is_empty() {
        let mut newest = newest_snapshots(&sides.mirror);
        // An adopted snapshot has its files only if it stays, and so was compared.
        newest.retain(|name| !sides.diff.undone.contains(name));
        newest.retain(|name| !(sides.context.adopting && sides.diff.drops(name)));
        anchors = sides.mirror.roots(&newest);
    }
    let mut incoming = unrefused_roots(sides, survey);
    survey.retain_unproven(&mut incoming);
    // One without its lists is refused by every piece, and must not hold up the others.
    manifests.load_lists(incoming.iter()).await?;
    incoming.retain(|root| {
        root.live_lists()
            .iter()
            .all(|it| manifests.list(it).is_ok())
    });
    let mut keys = BTreeSet::new();
    for branch in BTreeSet::from_iter(incoming.iter().map(|root| &root.name.branch)) {
        let own = anchors.iter().find(|it| it.name.branch == *branch);
        let roots = incoming.iter().filter(|it| it.name.branch == *branch);
        let roots: Vec<Root> = roots.cloned().collect();
        let anchor = own.or(anchors.first()).map(Anchor::Live);
        let Some(new) = data_beyond(sides.context, manifests, anchor, &roots).await? else {
            return Ok(None);
        };
        keys.extend(new);
    }
    Ok(Some(keys))
}

/// The incoming roots that no earlier piece found broken.
fn unrefused_roots(sides: &Comparison, survey: &Survey) -> Vec<Root> {
    let mut incoming = sides.diff.incoming_roots(&sides.source);
    incoming.retain(|root| known_flaw(sides, survey, root).is_none());
    incoming
}

/// What an earlier piece found wrong with a root. A head is judged afresh, as it stops the survey.
pub fn known_flaw<'s>(sides: &Comparison, survey: &'s Survey, root: &Root) -> Option<&'s Refusal> {
    survey
        .flaw_of(root)
        .filter(|_| !sides.heads.contains(&root.name))
}

/// The keys of the files that may go with the expired roots.
async fn leaving(
    sides: &Comparison<'_>,
    manifests: &mut Manifests<'_>,
) -> Result<Option<BTreeSet<String>>> {
    let heads = sides.source.roots(&sides.heads);
    let expired = sides.mirror.roots(&sides.diff.expired);
    let anchor = heads.first().map(Anchor::Whole);
    data_beyond(sides.context, manifests, anchor, &expired).await
}

async fn data_beyond(
    context: Context<'_>,
    manifests: &mut Manifests<'_>,
    anchor: Option<Anchor<'_>>,
    roots: &[Root],
) -> Result<Option<BTreeSet<String>>> {
    let Some(anchor) = anchor else {
        return Ok(None);
    };
    let is_data = |file: &File| !file.external && Tier::of(&file.key) == Tier::Data;
    let most = context.settings.files_per_plan.get();
    let files = beyond(manifests, (anchor, roots), is_data, most).await?;
    Ok(files.map(|files| files.keys().map(|key| key.to_string()).collect()))
}

async fn outside_range(side: &Reader, keys: &BTreeSet<String>) -> Result<Vec<Object>> {
    let single = read_all(keys.iter().map(|key| side.head(key)));
    let (mut objects, single) = futures::try_join!(side.objects(MANIFESTS), single)?;
    objects.extend(single.into_iter().flatten());
    Ok(objects)
}

/// A table inside this one shows by its schemas, which may lie in a later range than its manifests.
async fn kinds_among(source: &Reader, sides: [&[Object]; 2], survey: &mut Survey) -> Result<Kinds> {
    let mut kinds = Kinds::within(std::mem::take(&mut survey.inner_tables));
    sides.into_iter().for_each(|objects| kinds.learn(objects));
    let unknown = sides[0]
        .iter()
        .filter(|it| kinds.of(&it.key) == Kind::Unknown);
    let folders = unknown.map(|object| last_segment(last_segment(&object.key).0).0);
    let folders: BTreeSet<String> = (folders.filter(|it| !it.is_empty()))
        .map(|folder| format!("{folder}/schema/"))
        .collect();
    for schemas in read_all(folders.iter().map(|folder| source.objects(folder))).await? {
        kinds.learn(&schemas);
    }
    survey.inner_tables = kinds.inner_tables().clone();
    Ok(kinds)
}

/// Whether a file and its stand-in lie in different ranges. Only a comparison of the whole table
/// can match those.
pub async fn splits_a_stand_in(
    sides: &Comparison<'_>,
    manifests: &Manifests<'_>,
    [theirs, ours]: [&Inventory; 2],
) -> Result<bool> {
    let (view, partitioning) = (&manifests.view, &manifests.layout.partitioning);
    let (inside, outside): (Vec<&File>, Vec<&File>) =
        manifests.named_files().partition(|file| view.shows(file));
    let named: BTreeSet<&str> = inside.iter().map(|file| &*file.key).collect();
    let mut lookalikes = outside
        .iter()
        .flat_map(|it| view.lookalikes(it, partitioning));
    if lookalikes.any(|object| !named.contains(object.key.as_str())) {
        return Ok(true);
    }
    // A head that lacks a file stops the survey before the range of its stand-in.
    let is_nowhere = |file: &File| theirs.find(file).or(ours.find(file)).is_none();
    let heads = sides.source.roots(&sides.heads);
    let reaches = heads
        .iter()
        .filter_map(|it| Walk::new(manifests).visit(it).ok());
    let mut needed = reaches.flat_map(|reach| reach.needed);
    let Some(file) = needed.find(|it| Tier::of(&it.key) == Tier::Data && is_nowhere(it)) else {
        return Ok(false);
    };
    let name = last_segment(&file.key).1;
    let mut listing = Pairs::new(None, sides.context.source, "");
    while let Some(pair) = listing.next().await? {
        let namesake = pair.mirror.filter(|it| last_segment(&it.key).1 == name);
        if namesake.is_some_and(|object| file.could_be(&object, partitioning)) {
            return Ok(true);
        }
    }
    Ok(false)
}
