//! A model of a Paimon table's life, and the judge of its mirror.

mod avro;
mod excuses;
mod keys;
mod story;
mod table;
mod upkeep;
mod wipe;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use lakemirror_engine::past::Point;
use lakemirror_engine::{Format, Scope, TableState, reserved};

use self::excuses::PaimonExcuse;
use self::keys::{FIRST_SCHEMA, Root, is_data, is_hint, latest, numbered};
use self::table::Commit;
use self::wipe::Wipe;
use self::writer::{MAIN, Writer};
use crate::{
    Ending, Excuses, Files, Granted, MirrorWrite, Model, Rng, Setup, SourceRequest, Verdict,
};

pub struct PaimonModel {
    setup: Setup,
    writer: Writer,
    wipe: Option<Wipe>,
    /// The snapshot that a reader of the mirror last got.
    shown: Option<Arc<Commit>>,
    /// Each key that the mirror has held, with each of its contents.
    mirrored: BTreeSet<(String, Bytes)>,
    /// The same for what it has set aside.
    kept: BTreeSet<(String, Bytes)>,
    excuses: Excuses,
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(otherwise)
}

impl PaimonModel {
    fn in_scope(&self, key: &str) -> bool {
        self.setup.scope == Scope::Table || !is_data(key)
    }

    fn commit(&self, key: &str, bytes: &Bytes) -> Result<&Arc<Commit>, String> {
        self.writer
            .commits
            .get(bytes)
            .ok_or_else(|| format!("{key} holds what the source never wrote"))
    }

    /// The first thing that a snapshot or a tag needs, and `files` lack.
    fn lacking(&self, files: &Files, key: &str) -> Result<Option<String>, String> {
        let (Some(Root::Snapshot(line) | Root::Tag(line)), Some(bytes)) =
            (Root::of(key), files.get(key))
        else {
            return Ok(None);
        };
        let commit = self.commit(key, bytes)?;
        let schema = format!("{line}schema/schema-{}", commit.schema_id);
        if files.get(&schema) != Some(&commit.schema) {
            return Ok(Some(format!("its own {schema}")));
        }
        let mut needs = commit.needs.iter().filter(|key| self.in_scope(key));
        Ok(needs.find(|key| !files.contains_key(*key)).cloned())
    }

    fn check_whole(&self, mirror: &Files) -> Verdict {
        for key in mirror.keys().filter(|key| !reserved::is_reserved(key)) {
            if let Some(lacking) = self.lacking(mirror, key)? {
                return Err(format!("{key} lacks {lacking}"));
            }
            if let Some(folder) = key.strip_suffix("snapshot/LATEST") {
                let id = String::from_utf8_lossy(&mirror[key]);
                let exists = mirror.contains_key(&format!("{folder}snapshot/snapshot-{id}"));
                ensure(exists, || {
                    format!("{key} points at {id}, which is not there")
                })?;
            }
        }
        Ok(())
    }

    /// Only the source's own rollback may take a reader of the mirror back.
    fn check_forward(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        let key = latest(write.mirror).map(|id| format!("snapshot/snapshot-{id}"));
        let now = key
            .map(|key| self.commit(&key, &write.mirror[&key]).cloned())
            .transpose()?;
        let Some(before) = std::mem::replace(&mut self.shown, now.clone()) else {
            return Ok(());
        };
        let is_undone = |(at, bytes): &(usize, Bytes)| *at < write.played && *bytes == before.bytes;
        let was_undone = self.writer.undone.iter().any(is_undone);
        match now {
            Some(now) if now.id > before.id || now.bytes == before.bytes || was_undone => Ok(()),
            Some(now)
                if self.excuses.grant(
                    PaimonExcuse::WipeLookedLikeRollback,
                    self.wipe_had_moment(write.played, &BTreeSet::new(), &now),
                ) =>
            {
                Ok(())
            }
            None if self.excuses.grant(
                PaimonExcuse::SchemaReplaced,
                self.schema_was_replaced(&before, write.played),
            ) =>
            {
                Ok(())
            }
            now => Err(format!(
                "a reader went from snapshot {} to {:?}",
                before.id,
                now.map(|it| it.id)
            )),
        }
    }

    fn wipe_by(&self, played: usize) -> Option<&Wipe> {
        self.wipe.as_ref().filter(|wipe| wipe.began < played)
    }

    fn wipe_had_moment(&self, played: usize, gone: &BTreeSet<&str>, whole: &Commit) -> bool {
        self.wipe_by(played).is_some_and(|wipe| {
            wipe.had_moment(&self.writer.script, played, gone, whole, |key| {
                self.in_scope(key)
            })
        })
    }

    /// What is set aside is what the mirror held, and stays.
    fn check_kept(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        let Some((_, original)) = reserved::original(write.key).filter(|_| !write.is_expiry())
        else {
            return Ok(());
        };
        let Some(bytes) = write
            .after
            .filter(|it| write.before.is_none_or(|before| before == *it))
        else {
            return Err("what was set aside is destroyed".to_owned());
        };
        let object = (original, bytes.clone());
        ensure(self.mirrored.contains(&object), || {
            "the mirror never held it".to_owned()
        })?;
        self.kept.insert(object);
        Ok(())
    }

    /// Data that a mirrored snapshot or tag still reached when `rm -r` began may exist nowhere else.
    fn check_data_destroyed(&self, write: &MirrorWrite<'_>) -> Verdict {
        let Some(wipe) = self.wipe_by(write.played) else {
            return Ok(());
        };
        let reaches = |(key, bytes): &(&String, &Bytes)| {
            self.mirrored.contains(&((*key).clone(), (*bytes).clone()))
                && self.writer.commits[*bytes].needs.contains(write.key)
        };
        let roots: BTreeSet<&str> = wipe
            .roots()
            .filter(reaches)
            .map(|(key, _)| key.as_str())
            .collect();
        let looked_like_expiry = || {
            let mut wholes = wipe.roots().map(|(_, bytes)| &self.writer.commits[bytes]);
            wholes.any(|whole| self.wipe_had_moment(write.played, &roots, whole))
        };
        // The source's own expiry may have taken it from under a branch before.
        let is_allowed = roots.is_empty()
            || !wipe.source.contains_key(write.key)
            || self
                .excuses
                .grant(PaimonExcuse::WipeLookedLikeExpiry, looked_like_expiry());
        ensure(is_allowed, || {
            format!("it was the only copy of data that {roots:?} reach")
        })
    }

    fn schema_was_replaced(&self, commit: &Commit, played: usize) -> bool {
        let key = format!("schema/schema-{}", commit.schema_id);
        let puts = self.writer.script[..played]
            .iter()
            .filter(|request| request.key == key);
        puts.filter_map(|request| request.bytes.as_ref())
            .any(|bytes| *bytes != commit.schema)
    }

    fn check_state(&self, ending: &Ending<'_>) -> Verdict {
        let state = ending.checkpoint.state;
        let is_same_table = ending.mirror.get(FIRST_SCHEMA) == ending.source.get(FIRST_SCHEMA);
        let holds_a_table = ending
            .mirror
            .keys()
            .any(|key| !reserved::is_reserved(key) && Root::of(key).is_some());
        let must_hold = ending.source.is_empty() || !is_same_table && !self.setup.follows_recreated;
        match state {
            TableState::Held if must_hold => self.check_whole(ending.mirror),
            _ if must_hold && holds_a_table => Err(format!("the table is {state:?}, not held")),
            _ if ending.source.is_empty() => Ok(()),
            TableState::InSync => self.check_converged(ending),
            _ => Err(format!(
                "the table is {state:?}: {:?}",
                ending.checkpoint.problem
            )),
        }
    }

    fn check_converged(&self, ending: &Ending<'_>) -> Verdict {
        let Ending { source, mirror, .. } = *ending;
        for (key, bytes) in source {
            let is_wanted = key.contains("schema/schema-")
                || Root::of(key).is_some() && self.lacking(source, key)?.is_none();
            ensure(!is_wanted || mirror.get(key) == Some(bytes), || {
                format!("{key} is not mirrored")
            })?;
        }
        ensure(latest(mirror) == latest(source), || {
            "a reader gets another snapshot".to_owned()
        })?;
        let mut reached = BTreeSet::<&String>::new();
        let (mut roots, mut under_changelogs) = (Vec::new(), BTreeSet::<&String>::new());
        for (key, bytes) in mirror.iter().filter(|(key, _)| !reserved::is_reserved(key)) {
            let Some(root) = Root::of(key) else { continue };
            let commit = self.commit(key, bytes)?;
            match root {
                Root::Snapshot(_) => reached.extend(commit.needs.iter().chain(&commit.changelog)),
                Root::Tag(_) => reached.extend(&commit.needs),
                Root::Changelog => reached.extend(&commit.changes),
            }
            // A replaced tag leaves its lists behind, and Paimon then takes them for the changelog's.
            if matches!(root, Root::Changelog) && source.contains_key(&commit.delta_list) {
                under_changelogs.extend(&commit.needs);
            }
            roots.push(key);
        }
        let stale = Vec::from_iter(roots.iter().filter(|key| !source.contains_key(**key)));
        let has_expired = |key: &str| {
            numbered(key).is_some_and(|(folder, id)| {
                let mut chain = source.keys().filter_map(|it| numbered(it));
                chain.any(|theirs| theirs.0 == folder && theirs.1 > id)
            })
        };
        let is_put_off = !ending.swept
            && stale.len() * 8 < roots.len()
            && stale.iter().all(|key| has_expired(key));
        ensure(
            stale.is_empty() || self.excuses.grant(PaimonExcuse::ExpiryPutOff, is_put_off),
            || format!("{stale:?} have left the source"),
        )?;
        let is_file = |key: &&String| is_data(key) || key.starts_with("manifest/");
        if let Some(key) = mirror
            .keys()
            .filter(is_file)
            .find(|key| !reached.contains(key) && !under_changelogs.contains(key))
        {
            return Err(format!("{key} is left over"));
        }
        let mut wanted = reached
            .into_iter()
            .filter(|key| self.in_scope(key) && source.contains_key(*key));
        match wanted.find(|key| mirror.get(*key) != source.get(*key)) {
            Some(key) => Err(format!("{key} is not mirrored")),
            None => Ok(()),
        }
    }
}

impl Model for PaimonModel {
    fn format() -> Arc<dyn Format> {
        Arc::new(lakemirror_paimon::Paimon)
    }

    fn generate(rng: Rng, setup: Setup) -> Self {
        let mut writer = Writer::new(rng);
        writer.favours_branches = setup.stressed.contains(&"branches");
        let live = |writer: &mut Writer, most| {
            writer.add_schema(MAIN);
            (0..writer.rng.within(1..=most)).for_each(|_| writer.act());
        };
        match setup.story {
            Some(story) => {
                writer.add_schema(MAIN);
                let words = story.split_whitespace().filter(|word| *word != "wipe");
                words.for_each(|word| writer.tell(word));
            }
            None => live(&mut writer, 22),
        }
        // A story may end with `rm -r` in key order.
        let is_wiped = (setup.story).map_or(writer.rng.percent(20), |it| it.ends_with("wipe"));
        let wipe = is_wiped.then(|| Wipe {
            began: writer.script.len(),
            source: writer.source.clone(),
        });
        if wipe.is_some() {
            let in_any_order = writer.rng.percent(50) && setup.story.is_none();
            writer.pause();
            writer.delete_all(MAIN, in_any_order);
            writer.lines.clear();
            if writer.rng.percent(60) {
                live(&mut writer, 6);
            }
        }
        Self {
            setup,
            writer,
            wipe,
            shown: None,
            mirrored: BTreeSet::new(),
            kept: BTreeSet::new(),
            excuses: Excuses::default(),
        }
    }

    fn script(&self) -> &[SourceRequest] {
        &self.writer.script
    }

    fn check_read(&self, key: &str) -> Verdict {
        ensure(self.in_scope(key), || format!("scope timeline read {key}"))
    }

    fn check_write(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        let MirrorWrite {
            key,
            before,
            after,
            mirror,
            ..
        } = *write;
        if reserved::is_reserved(key) {
            return self.check_kept(write);
        }
        self.mirrored
            .extend(after.map(|bytes| (key.to_owned(), bytes.clone())));
        ensure(self.in_scope(key) && !key.ends_with(".tmp"), || {
            "it is out of scope".to_owned()
        })?;
        let is_kept = |bytes: &Bytes| self.kept.contains(&(key.to_owned(), bytes.clone()));
        if before.is_some_and(|bytes| after != Some(bytes) && !is_kept(bytes)) && !is_hint(key) {
            ensure(is_data(key), || "its bytes were not set aside".to_owned())?;
            self.check_data_destroyed(write)?;
        }
        let is_retiring = self.wipe_by(write.played).is_some()
            && self.setup.follows_recreated
            && write
                .mirror
                .keys()
                .any(|key| key.starts_with(reserved::GENERATIONS));
        if is_retiring && !mirror.contains_key(FIRST_SCHEMA) {
            self.shown = None;
            return Ok(());
        }
        self.check_whole(mirror)?;
        self.check_forward(write)
    }

    fn holds_rows(&self, key: &str) -> bool {
        is_data(key)
    }

    fn newest_commit(&self) -> Option<String> {
        self.shown.as_deref().map(Commit::name)
    }

    fn check_restored(&self, point: &Point, table: &Files) -> Result<String, String> {
        let key = format!("snapshot/snapshot-{}", point.id);
        let commit = self.commit(&key, table.get(&key).ok_or("it lacks its snapshot")?)?;
        self.check_whole(table)?;
        let is_right = latest(table) == Some(commit.id) && commit.time == point.completed;
        ensure(is_right, || "a reader gets another snapshot".to_owned())?;
        Ok(commit.name())
    }

    fn excuses(&self) -> BTreeSet<Granted> {
        self.excuses.granted()
    }

    fn check_end(&self, ending: &Ending<'_>) -> Verdict {
        self.check_state(ending)
    }
}
