//! Everything a Paimon writer does besides committing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::table::{Commit, Line};
use super::writer::{MAIN, Writer};

pub const BRANCH: &str = "branch/branch-b/";

impl Writer {
    pub fn act(&mut self) {
        self.pause();
        if self.line(MAIN).snapshots.is_empty() {
            return self.commit(MAIN);
        }
        if self.favours_branches && self.rng.percent(50) {
            return self.use_branch();
        }
        match self.rng.within(0..=19) {
            0..=3 => self.expire(),
            4 | 5 => self.tag(),
            6 => self.delete_tag(),
            7 | 8 => self.roll_back(),
            9 => self.change_schema(),
            10..=12 => self.use_branch(),
            _ => self.commit(MAIN),
        }
    }

    /// Data first, then manifests and lists, so that listed snapshots are broken for a while.
    fn delete_unreached(&mut self, reached_before: &BTreeSet<String>) {
        let mut keys = Vec::from_iter(reached_before - &self.line(MAIN).reached());
        self.rng.shuffle(&mut keys);
        keys.sort_by_key(|key| key.starts_with("manifest/"));
        keys.into_iter().for_each(|key| self.delete(key));
    }

    fn expire(&mut self) {
        let retained = self.line(MAIN).retained().len();
        let count = self.rng.index(retained);
        self.expire_oldest(count);
    }

    pub fn expire_oldest(&mut self, count: usize) {
        let retained = self.line(MAIN).retained();
        let (expired, staying) = retained.split_at(count);
        let keeps_changelogs = self.retains_changelogs;
        let main = self.line(MAIN);
        let reached = main.reached();
        for commit in expired {
            main.snapshots.remove(&commit.id);
            main.changelogs
                .extend(keeps_changelogs.then(|| (commit.id, commit.clone())));
        }
        self.delete_unreached(&reached);
        for Commit { id, bytes, .. } in expired.iter().map(Arc::as_ref) {
            if keeps_changelogs {
                self.put(format!("changelog/changelog-{id}"), bytes.clone());
                self.put("changelog/LATEST".to_owned(), id.to_string());
            }
            self.delete(format!("snapshot/snapshot-{id}"));
        }
        self.hint(MAIN, "EARLIEST", staying[0].id);
        while self.line(MAIN).changelogs.len() > 2 {
            let reached = self.line(MAIN).reached();
            let oldest = self.line(MAIN).changelogs.pop_first().map(|(id, _)| id);
            self.delete_unreached(&reached);
            self.delete(format!(
                "changelog/changelog-{}",
                oldest.unwrap_or_default()
            ));
        }
    }

    fn put_tag(&mut self, folder: &str, name: &str, commit: &Arc<Commit>) {
        self.line(folder)
            .tags
            .insert(name.to_owned(), commit.clone());
        self.put(format!("{folder}tag/tag-{name}"), commit.bytes.clone());
    }

    /// Makes or replaces one of two tags.
    pub fn tag(&mut self) {
        let retained = self.line(MAIN).retained();
        let (name, commit) = (self.rng.pick(&["a", "b"]), self.rng.pick(&retained));
        self.put_tag(MAIN, name, &commit);
    }

    fn delete_tag(&mut self) {
        let reached = self.line(MAIN).reached();
        if let Some((name, _)) = self.line(MAIN).tags.pop_first() {
            self.delete(format!("tag/tag-{name}"));
            self.delete_unreached(&reached);
        }
    }

    /// Removes the main line's snapshots from `first` on, newest first.
    fn undo_snapshots(&mut self, first: u64) {
        let undone = self.line(MAIN).snapshots.split_off(&first);
        // A mirror that lags may show any earlier commit from that id on.
        let affected = self.commits.values().filter(|commit| commit.id >= first);
        self.undone
            .extend(affected.map(|commit| (self.script.len(), commit.bytes.clone())));
        for id in undone.into_keys().rev() {
            self.delete(format!("snapshot/snapshot-{id}"));
        }
    }

    fn undo_tags(&mut self, first: u64) {
        let tags = &mut self.line(MAIN).tags;
        let late: Vec<_> = tags
            .extract_if(.., |_, commit| commit.id >= first)
            .collect();
        late.into_iter()
            .for_each(|(name, _)| self.delete(format!("tag/tag-{name}")));
    }

    /// To a snapshot, or to a tag, whose snapshot may have expired.
    pub fn roll_back(&mut self) {
        let main = self.line(MAIN);
        let mut targets = main.retained();
        targets.extend(main.tags.values().cloned());
        let target = self.rng.pick(&targets);
        self.hint(MAIN, "LATEST", target.id);
        self.undo_snapshots(target.id + 1);
        for id in self
            .line(MAIN)
            .changelogs
            .split_off(&(target.id + 1))
            .into_keys()
            .rev()
        {
            self.delete(format!("changelog/changelog-{id}"));
        }
        self.undo_tags(target.id + 1);
        if !self
            .line(MAIN)
            .retained()
            .iter()
            .any(|commit| commit.id == target.id)
        {
            self.put_snapshot(MAIN, &target);
            self.hint(MAIN, "EARLIEST", target.id);
        }
    }

    fn change_schema(&mut self) {
        let main = self.line(MAIN);
        let newest = main.schemas.len() as u64 - 1;
        let mut roots = main
            .snapshots
            .values()
            .chain(main.tags.values())
            .chain(main.changelogs.values());
        if newest > 0 && roots.all(|commit| commit.schema_id < newest) {
            main.schemas.pop();
            self.delete(format!("schema/schema-{newest}"));
        }
        self.add_schema(MAIN);
    }

    fn use_branch(&mut self) {
        let Some(branch) = self.lines.get(BRANCH).cloned() else {
            return self.create_branch();
        };
        // The main line's expiry knows nothing of branches, and can break one.
        let is_whole = branch
            .snapshots
            .values()
            .all(|commit| self.is_whole(commit));
        match self.rng.within(0..=5) {
            0..=2 if is_whole => self.commit(BRANCH),
            3 if is_whole => self.add_schema(BRANCH),
            4 if is_whole && self.descends_from_main(&branch) => self.fast_forward(&branch),
            _ if self.favours_branches && self.rng.percent(70) => self.change_schema(),
            _ => self.drop_branch(),
        }
    }

    pub fn drop_branch(&mut self) {
        self.lines.remove(BRANCH);
        self.delete_all(BRANCH, true);
    }

    pub fn create_branch(&mut self) {
        let main = self.line(MAIN).clone();
        let Some((name, commit)) = main.tags.first_key_value() else {
            return self.tag();
        };
        self.put_tag(BRANCH, name, commit);
        self.put_snapshot(BRANCH, commit);
        self.copy_schemas(&main.schemas[..=commit.schema_id as usize], BRANCH);
    }

    fn copy_schemas(&mut self, schemas: &[bytes::Bytes], folder: &str) {
        self.line(folder).schemas = schemas.to_vec();
        for (id, schema) in schemas.iter().enumerate() {
            self.put(format!("{folder}schema/schema-{id}"), schema.clone());
        }
    }

    /// Paimon would fast-forward regardless, and leave roots whose schemas mean something else.
    fn descends_from_main(&mut self, branch: &Line) -> bool {
        let first = branch.snapshots.values().next();
        let main = self.line(MAIN);
        main.changelogs.is_empty()
            && main
                .tags
                .values()
                .any(|tag| first.is_some_and(|it| it.bytes == tag.bytes))
    }

    pub fn fast_forward(&mut self, branch: &Line) {
        let Some(first) = branch.snapshots.values().next() else {
            return;
        };
        self.delete("snapshot/LATEST".to_owned());
        self.undo_snapshots(first.id);
        for id in first.schema_id..self.line(MAIN).schemas.len() as u64 {
            self.delete(format!("schema/schema-{id}"));
        }
        self.undo_tags(first.id);
        // The branch's own hint comes along, and strands the snapshots below it.
        self.hint(MAIN, "EARLIEST", first.id);
        branch
            .snapshots
            .values()
            .for_each(|commit| self.put_snapshot(MAIN, commit));
        self.hint(
            MAIN,
            "LATEST",
            branch.newest().map_or(0, |commit| commit.id),
        );
        self.copy_schemas(&branch.schemas, MAIN);
        branch
            .tags
            .iter()
            .for_each(|(name, commit)| self.put_tag(MAIN, name, commit));
    }

    pub fn delete_all(&mut self, folder: &str, in_any_order: bool) {
        let mut keys = Vec::from_iter(
            self.source
                .keys()
                .filter(|key| key.starts_with(folder))
                .cloned(),
        );
        if in_any_order {
            self.rng.shuffle(&mut keys);
        }
        keys.into_iter().for_each(|key| self.delete(key));
    }
}
