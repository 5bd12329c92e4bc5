//! An incremental plan: the files of routine commits and expiry, found without a listing and at
//! the cost of the change.
//!
//! Whatever looks unusual here is left to a full plan, which sees everything.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Context, Object, Result, Scope, Transfer};

use super::changed::{Anchor, ByKey, beyond};
use super::comparison::Comparison;
use super::files::Files;
use crate::diff::RecordDiff;
use crate::layout::{File, Tier};
use crate::manifests::{Manifests, Root, refuse_external};
use crate::metadata::Schema;
use crate::names::{Branch, Chain, Item, Name};
use crate::options;
use crate::records::Records;

const SAMPLED_FILES: usize = 8;

struct Increment<'a, 'r, 'm> {
    context: Context<'r>,
    source: &'a Records<'r>,
    mirror: &'a mut Records<'r>,
    diff: &'a RecordDiff,
    heads: &'a [Name],
    produces_changelogs: bool,
    manifests: &'a mut Manifests<'m>,
}

/// `None` when only a full plan can tell.
pub async fn files(
    sides: &mut Comparison<'_>,
    manifests: &mut Manifests<'_>,
    schema: &Schema,
) -> Result<Option<Files>> {
    let increment = Increment {
        context: sides.context,
        source: &sides.source,
        mirror: &mut sides.mirror,
        diff: &sides.diff,
        heads: &sides.heads,
        produces_changelogs: options::produces_changelogs(schema),
        manifests,
    };
    increment.files().await
}

impl Increment<'_, '_, '_> {
    async fn files(mut self) -> Result<Option<Files>> {
        let incoming = self.diff.incoming_roots(self.source);
        if !self.has_snapshots_of_changelogs(&incoming).await? {
            return Ok(None);
        }
        let mut files = Files::default();
        let commits = incoming.iter().filter(|root| !root.is_changelog());
        for branch in commits
            .clone()
            .map(|root| &root.name.branch)
            .collect::<BTreeSet<_>>()
        {
            let commits: Vec<Root> = commits
                .clone()
                .filter(|root| root.name.branch == *branch)
                .cloned()
                .collect();
            let has_schema = |root: &Root| self.source.has(&root.schema());
            if !commits.iter().all(has_schema) {
                return Ok(None);
            }
            let Some(new) = self.beyond_newest(branch, &commits, |_| true).await? else {
                return Ok(None);
            };
            for file in new.into_values() {
                refuse_external(self.context.source, &file)?;
                files.copy(Transfer {
                    key: file.key.to_string(),
                    size: file.size.unwrap_or(0),
                    etag: None,
                });
            }
        }
        if files.copies.len() > self.context.settings.files_per_plan.get() {
            return Ok(None);
        }
        if !self.diff.expired.is_empty() {
            let Some(garbage) = self.garbage(incoming).await? else {
                return Ok(None);
            };
            files.garbage = garbage;
        }
        Ok(Some(files))
    }

    /// The mirror's snapshot of a changelog's id may be one that a rollback took back unseen.
    async fn has_snapshots_of_changelogs(&mut self, incoming: &[Root]) -> Result<bool> {
        let changelogs = Vec::from_iter(incoming.iter().filter(|root| root.is_changelog()));
        let snapshot = |root: &Root| {
            (root.name.branch).name(Item::Numbered(Chain::Snapshots, root.snapshot.id))
        };
        let names = Vec::from_iter(changelogs.iter().copied().map(snapshot));
        self.mirror.load(names).await?;
        let is_own = |changelog: &Root| {
            let own = self.mirror.root(&snapshot(changelog));
            own.is_ok_and(|it| it.delta_list().key == changelog.delta_list().key)
        };
        Ok(changelogs.into_iter().all(is_own))
    }

    /// What `roots` reach and the mirror's newest snapshot of `branch` does not.
    async fn beyond_newest(
        &mut self,
        branch: &Branch,
        roots: &[Root],
        wanted: impl Fn(&File) -> bool,
    ) -> Result<Option<ByKey>> {
        let Some(newest) = self.mirror.newest_snapshot(branch) else {
            return Ok(None);
        };
        self.mirror.load([newest.clone()]).await?;
        let Ok(anchor) = self.mirror.root(&newest) else {
            return Ok(None);
        };
        let most = self.context.settings.files_per_plan.get();
        beyond(
            self.manifests,
            (Anchor::Whole(&anchor), roots),
            wanted,
            most,
        )
        .await
    }

    async fn garbage(&mut self, incoming: Vec<Root>) -> Result<Option<Vec<Object>>> {
        let Some(Name { branch, .. }) = self.heads.first() else {
            return Ok(None);
        };
        let names = self.mirror.root_names();
        self.mirror.load(names.clone()).await?;
        let Ok(roots) = names
            .iter()
            .map(|name| self.mirror.root(name))
            .collect::<Result<Vec<_>, _>>()
        else {
            return Ok(None);
        };
        let (expired, mut kept): (Vec<Root>, Vec<Root>) = roots
            .into_iter()
            .partition(|root| self.diff.drops(&root.name));
        kept.extend(incoming);
        // Neighbours in time share most of their manifests.
        kept.sort_by_key(|root| std::cmp::Reverse(root.snapshot.id));
        let (changelogs, expired): (Vec<Root>, _) =
            expired.into_iter().partition(Root::keeps_appends);
        let Some(mut loose) = self.beyond_newest(branch, &expired, |_| true).await? else {
            return Ok(None);
        };
        let Some(of_changelogs) = self.beyond_newest(branch, &changelogs, |_| true).await? else {
            return Ok(None);
        };
        let is_data = |(key, _): &(Arc<str>, File)| Tier::of(key) == Tier::Data;
        let (mut appended, manifests): (ByKey, ByKey) =
            of_changelogs.into_iter().partition(is_data);
        loose.extend(manifests);
        loose.extend(removed_by(self.manifests, &changelogs).await?);
        let may_go =
            |file: &File| loose.contains_key(&file.key) || appended.contains_key(&file.key);
        let Some(reached) = self.beyond_newest(branch, &kept, may_go).await? else {
            return Ok(None);
        };
        for head in self.heads {
            if !self.is_whole(head, &kept).await? {
                return Ok(None);
            }
        }
        loose.retain(|key, file| !reached.contains_key(key) && !file.external);
        appended.retain(|key, file| {
            !reached.contains_key(key) && !loose.contains_key(key) && !file.external
        });

        // With a producer, only a tag keeps such files, and a replaced one leaves them in the source.
        if self.produces_changelogs && !appended.is_empty() {
            return Ok(None);
        }
        // What an expired changelog appended may still be live, which only all manifests can tell.
        // While the source has it, that does not matter.
        let Context { source, mirror, .. } = self.context;
        let is_only_in_mirror = read_all(appended.keys().map(|key| async move {
            Ok(source.head(key).await?.is_none() && mirror.head(key).await?.is_some())
        }));

        // `ExpireSnapshotsImpl` deletes a snapshot's files before the snapshot. A data file that
        // is still there was committed twice, or left behind by a rollback or a replaced tag. The
        // sum over manifests cannot tell which.
        let data = loose.keys().filter(|key| Tier::of(key) == Tier::Data);
        let originals = read_all(data.map(|key| source.head(key)));
        let (is_only_in_mirror, originals) = futures::try_join!(is_only_in_mirror, originals)?;
        if is_only_in_mirror.contains(&true) || originals.iter().any(Option::is_some) {
            return Ok(None);
        }
        let found = read_all(loose.keys().map(|key| mirror.head(key)));
        Ok(Some(found.await?.into_iter().flatten().collect()))
    }

    /// Whether the source has a newest snapshot's schema, lists and manifests, and a few of the
    /// files that it added. Asking for every live file would cost as much as the table is large.
    async fn is_whole(&mut self, head: &Name, kept: &[Root]) -> Result<bool> {
        let Some(root) = kept.iter().find(|root| root.name == *head) else {
            return Ok(false);
        };
        let mut files = root.live_lists();
        files.extend(self.manifests.listed_in(root.live_lists()));
        let own = self.manifests.listed_in([root.delta_list()]);
        if self.context.scope == Scope::Table {
            let first = own.first().cloned().into_iter().collect();
            self.manifests.load_manifests(first).await?;
        }
        let changes = own
            .iter()
            .filter_map(|manifest| self.manifests.changes(manifest).ok());
        let added = changes
            .flatten()
            .filter(|change| change.added && !change.file.external);
        files.extend(added.take(SAMPLED_FILES).map(|change| change.file.clone()));
        let found = read_all(files.iter().map(|file| self.context.source.head(&file.key))).await?;
        Ok(self.source.has(&root.schema()) && found.iter().all(Option::is_some))
    }
}

/// The files that these commits removed for good, which were only kept for older changelogs
/// (`ChangelogDeletion`). The commits must be in order.
async fn removed_by(manifests: &mut Manifests<'_>, changelogs: &[Root]) -> Result<ByKey> {
    let mut files = ByKey::new();
    if manifests.scope == Scope::Table {
        let own = manifests.listed_in(changelogs.iter().map(Root::delta_list));
        manifests.load_manifests(own).await?;
    }
    for changelog in changelogs {
        let listed = manifests.listed_in([changelog.delta_list()]);
        let changes = listed.iter().filter_map(|it| manifests.changes(it).ok());
        let (added, removed): (Vec<_>, Vec<_>) = changes.flatten().partition(|it| it.added);
        files.extend(
            removed
                .iter()
                .map(|it| (it.file.key.clone(), it.file.clone())),
        );
        for change in added {
            files.remove(&change.file.key);
        }
    }
    Ok(files)
}
