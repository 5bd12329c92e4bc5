//! Matches the files that roots reach with the listings of both sides.

use std::collections::BTreeSet;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::Fault;
use lakemirror_engine::{Context, Depth, Object, Result};

use super::comparison::Comparison;
use super::files::Files;
use super::keeping;
use crate::inventory::{Inventory, must_copy};
use crate::layout::{File, Tier};
use crate::manifests::{Flaw, Manifests, Root, refuse_external};
use crate::names::Name;
use crate::survey::Refusal;
use crate::walk::{Reach, Walk};

pub struct Matcher<'a> {
    context: Context<'a>,
    manifests: &'a Manifests<'a>,
    theirs: &'a Inventory,
    ours: &'a Inventory,
    pub files: Files,
    /// The mirror's keys that a root reaches.
    pub reached: BTreeSet<&'a str>,
    /// The source's files that the mirror has a copy of, of the same size.
    alike: Vec<&'a Object>,
}

impl<'a> Matcher<'a> {
    pub fn new(
        context: Context<'a>,
        manifests: &'a Manifests<'a>,
        theirs: &'a Inventory,
        ours: &'a Inventory,
    ) -> Self {
        Self {
            context,
            manifests,
            theirs,
            ours,
            files: Files::default(),
            reached: BTreeSet::new(),
            alike: Vec::new(),
        }
    }

    /// Expiry, rollback and drops leave no record of themselves, and `rm -r` can look like each.
    /// Only the former leave the newest snapshots whole, or with none left, the dropped branch's.
    pub fn check_witnesses(&self, sides: &Comparison, lost: &[Root]) -> Result<()> {
        let hold = |name: &Name, flaw| sides.losses().no_whole_snapshot(name, &flaw);
        for head in &sides.heads {
            let undecodable = |error| hold(head, Flaw::undecodable(&head.to_string(), &error));
            let root = sides.source.root(head).map_err(undecodable)?;
            if !sides.source.has(&root.schema()) {
                return Err(hold(head, Flaw::missing(&root.schema().to_string())));
            }
            self.check_in_source(&root)
                .map_err(|flaw| hold(head, flaw))?;
        }
        for root in lost.iter().filter(|_| sides.heads.is_empty()) {
            if sides.mirror.newest_snapshot(&root.name.branch).as_ref() == Some(&root.name) {
                self.check_in_source(root)
                    .map_err(|flaw| hold(&root.name, flaw))?;
            }
        }
        Ok(())
    }

    fn check_in_source(&self, root: &Root) -> Result<(), Flaw> {
        let reach = Walk::new(self.manifests).visit(root)?;
        // A resync is the operator's request to go on with what both sides have between them.
        if self.context.depth.is_resync() {
            return self.check(&reach);
        }
        let mut inside = reach.needed.iter().filter(|file| !file.external);
        inside.try_for_each(|file| self.theirs.check(file))
    }

    fn check(&self, reach: &Reach) -> Result<(), Flaw> {
        (reach.needed.iter())
            .try_for_each(|file| self.ours.check(file).or_else(|_| self.theirs.check(file)))
    }

    /// Returns the roots that are not whole, each with the reason.
    pub fn claim_incoming(
        &mut self,
        walk: &mut Walk,
        sides: &Comparison,
        roots: &[Root],
    ) -> Result<Vec<(Root, Refusal)>> {
        let Comparison { diff, mirror, .. } = sides;
        let mut flawed = Vec::new();
        for root in roots {
            let schema = root.schema();
            let visited = match diff.incoming.contains_key(&schema) || mirror.has(&schema) {
                true => walk.visit(root),
                false => Err(Flaw::missing(&schema.to_string())),
            };
            for file in visited.iter().flat_map(Reach::files) {
                refuse_external(self.context.source, file)?;
            }
            match visited.and_then(|reach| self.check(&reach).map(|()| reach)) {
                Ok(reach) => self.claim(walk, root, &reach),
                Err(Flaw { key, cause, fault }) => {
                    // What was missing when it was asked for may be in a later listing.
                    let listed = self.theirs.get(&key).filter(|_| fault != Fault::Dangling);
                    let etag = listed.map(|object| object.etag.clone());
                    flawed.push((root.clone(), Refusal { key, cause, etag }));
                }
            }
        }
        Ok(flawed)
    }

    /// Returns whether every root could be followed.
    pub fn claim_held(&mut self, walk: &mut Walk, roots: &[Root]) -> bool {
        let mut followed_all = true;
        for root in roots {
            let visited = walk.visit(root).inspect_err(|_| followed_all = false);
            let checked = visited.and_then(|reach| {
                self.claim(walk, root, &reach);
                self.check(&reach)
            });
            if let Err(flaw) = checked {
                let warning = flaw.on_both_sides(self.context.mirror, &root.name);
                self.files.warnings.push(warning);
            }
        }
        followed_all
    }

    fn claim(&mut self, walk: &mut Walk, root: &Root, reach: &Reach) {
        reach.files().for_each(|file| self.claim_file(file));
        walk.settle(root, |file| {
            self.ours.check(file).or(self.theirs.check(file)).is_ok()
        });
    }

    fn claim_file(&mut self, file: &File) {
        let (ours, theirs) = (self.ours.find(file), self.theirs.find_whole(file));
        if ours.is_some_and(|ours| !self.reached.insert(&ours.key)) {
            return;
        }
        let Some(theirs) = theirs else { return };
        if must_copy(file, theirs, ours) {
            self.files.copy(theirs.into());
        } else if ours.is_some_and(|ours| ours.size == theirs.size) {
            self.alike.push(theirs);
        }
    }

    /// A deep resync compares content. So does a mirror that keeps none of its roots, for files
    /// that the source wrote later than it: a table that was migrated again has its old names.
    pub async fn compare_content(&mut self, starts_anew: bool) -> Result<()> {
        let Context {
            source,
            mirror,
            depth,
            ..
        } = self.context;
        let is_suspect = |object: &&&Object| {
            let is_later = |copy| object.may_differ_from(copy);
            depth == Depth::DeepResync
                || starts_anew && self.ours.get(&object.key).is_some_and(is_later)
        };
        let differing = read_all(
            self.alike
                .iter()
                .filter(is_suspect)
                .map(|&object| async move {
                    let (theirs, ours) =
                        futures::try_join!(source.digest(&object.key), mirror.digest(&object.key))?;
                    Ok((theirs.is_some() && theirs != ours).then_some(object))
                }),
        );
        for object in differing.await?.into_iter().flatten() {
            self.files.copy(object.into());
        }
        Ok(())
    }

    /// The keys that `roots` reach, and whether each of them could be followed.
    pub fn keys_reached(&self, roots: &[Root]) -> (BTreeSet<String>, bool) {
        let (mut walk, mut keys) = (Walk::new(self.manifests), BTreeSet::new());
        let mut followed_all = true;
        for root in roots {
            let reach = walk.visit(root).inspect_err(|_| followed_all = false);
            let files = reach.iter().flat_map(Reach::files);
            keys.extend(files.map(|file| self.ours.key_of(file).to_owned()));
            walk.settle(root, |_| true);
        }
        (keys, followed_all)
    }

    /// The data to set aside, of what is unreached or about to be overwritten.
    pub async fn precious(
        &self,
        sides: &Comparison<'_>,
        unreached: &[&Object],
        lost: &[Root],
    ) -> Result<Vec<Object>> {
        let (of_lost_branch, followed_all) = self.keys_reached(lost);
        // Adopted data, such as that of a commit stranded by a failover, is no copy of the source's.
        let is_kept_anyway = |object: &Object| {
            self.context.adopting || !followed_all || of_lost_branch.contains(&object.key)
        };
        let overwritten = self
            .files
            .copies
            .keys()
            .filter_map(|key| self.ours.get(key));
        let (mut precious, mut only_copies) = (Vec::new(), Vec::from_iter(overwritten.cloned()));
        for &object in unreached
            .iter()
            .filter(|it| Tier::of(&it.key) == Tier::Data)
        {
            if is_kept_anyway(object) {
                precious.push(object.clone());
            } else if self
                .theirs
                .get(&object.key)
                .is_none_or(|it| it.size != object.size)
            {
                only_copies.push(object.clone());
            }
        }
        if !only_copies.is_empty() && keeping::may_have_lost_data(sides).await? {
            precious.append(&mut only_copies);
        }
        Ok(precious)
    }
}
