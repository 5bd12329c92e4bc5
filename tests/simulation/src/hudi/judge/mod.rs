//! Checks the promises after every write to the mirror, against the writer's record.

mod damage;
mod ending;
mod excuse;
mod keeping;
mod offline;
mod replica;
mod restored;
mod timeline;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use lakemirror_engine::{Scope, reserved};
use serde_json::Value;

use self::excuse::Excuse;
use super::image::{Image, Meaning, Object, Partition, Properties};
use super::names::{Instant, TableRole};
use super::record::Record;
use crate::excuse::Excuses;
use crate::model::{MirrorWrite, Setup, Verdict};

/// Fails with a message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use require;

pub struct Judge {
    setup: Setup,
    pub record: Record,
    /// As the script leaves it.
    source: Image,
    mirror: Image,
    /// The original key and the bytes of everything under `.lakemirror/` that stays.
    kept: BTreeSet<(String, Bytes)>,
    /// Every completed instant that a reader of the mirror has found.
    ever_shown: BTreeSet<Instant>,
    /// Overlapping writes whose order the mirror has shown: the first to complete, and the other.
    orders_shown: BTreeSet<(Instant, Instant)>,
    /// Instants that were nowhere in the source when the mirror passed them.
    skipped: BTreeSet<Instant>,
    /// The mirror is between two completions whose order a downgrade has erased.
    is_reordered: bool,
    last_properties: Option<Arc<Object>>,
    /// The generation and number of the highest manifest that has been live.
    last_manifest: Option<(usize, u32)>,
    /// The index of the source's reading that the replica showed last.
    last_reading: Option<usize>,
    /// Every data file that a query of the replica has read, by serial.
    ever_read: BTreeSet<u32>,
    switch: Option<Switch>,
    /// The mirror has retired this generation, which only looked re-created.
    mistaken_generation: Option<usize>,
    /// The replica was behind when this generation was damaged.
    overtaken_generation: Option<usize>,
    pub offline_writes: u64,
    pub excuses: Excuses,
}

/// A redo plan that is stored in the mirror and not finished.
struct Switch {
    /// How many requests had been made when the invocation that planned it began.
    planned: usize,
    has_withdrawn: bool,
}

/// A write outside `.lakemirror/`, by meaning.
struct Change<'a> {
    before: Option<&'a Object>,
    after: Option<&'a Object>,
    played: usize,
    /// How many requests had been made when the invocation that planned it began.
    planned: usize,
}

impl Judge {
    pub fn new(setup: Setup, record: Record, source: Image) -> Self {
        Self {
            setup,
            record,
            source,
            mirror: Image::default(),
            kept: BTreeSet::new(),
            ever_shown: BTreeSet::new(),
            orders_shown: BTreeSet::new(),
            skipped: BTreeSet::new(),
            is_reordered: false,
            last_properties: None,
            last_manifest: None,
            last_reading: None,
            ever_read: BTreeSet::new(),
            switch: None,
            mistaken_generation: None,
            overtaken_generation: None,
            offline_writes: 0,
            excuses: Excuses::default(),
        }
    }

    /// The generation whose properties the mirror has, or had last.
    fn generation(&self) -> usize {
        self.last_properties.as_ref().map_or(0, |it| it.generation)
    }

    pub fn check_read(&self, key: &str) -> Verdict {
        let object = self.record.versions_of(key, usize::MAX).next();
        let is_data = object.is_some_and(|it| matches!(it.meaning, Meaning::File(_)));
        require!(
            !is_data || self.setup.scope == Scope::Table,
            "scope timeline read the data file {key}"
        );
        Ok(())
    }

    pub fn check_write(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        if reserved::is_reserved(write.key) {
            self.note_switch(write);
            return self.note_kept(write);
        }
        let after = write.after.map(|bytes| self.identify(write, bytes));
        let after = after.transpose()?;
        let before = match &after {
            Some(object) => self.mirror.put(object.clone()),
            None => self.mirror.delete(write.key),
        };
        let Some(object) = after.as_ref().or(before.as_ref()) else {
            return Ok(());
        };
        let change = Change {
            before: before.as_deref(),
            after: after.as_deref(),
            played: write.played,
            planned: (self.switch.as_ref()).map_or(write.played_at_start, |it| it.planned),
        };
        self.check_offline_write(&change)?;
        if is_timeline(object) {
            self.check_keeping(&change)?;
            self.check_timeline(&change)?;
        }
        match self.setup.scope {
            Scope::Timeline => Ok(()),
            Scope::Table => self.check_replica(&change),
        }
    }

    /// The marker says whether the stored redo plan counts.
    fn note_switch(&mut self, write: &MirrorWrite<'_>) {
        if let Some(marker) = write.after.filter(|_| write.key == reserved::MARKER) {
            let marker: Value = serde_json::from_slice(marker).expect("the marker is JSON");
            let begun = Switch {
                planned: write.played_at_start,
                has_withdrawn: false,
            };
            self.switch = (marker["redo"] == true).then(|| self.switch.take().unwrap_or(begun));
        }
    }

    fn identify(&self, write: &MirrorWrite<'_>, bytes: &Bytes) -> Result<Arc<Object>, String> {
        let known = self.record.identify(write.key, bytes, write.played);
        let object = known.or_else(|| self.made_by_mirror(write, bytes));
        let object = object.ok_or("the source never had these bytes there")?;
        let in_scope = match self.setup.scope {
            Scope::Timeline => is_timeline(&object),
            Scope::Table => !matches!(object.meaning, Meaning::Scratch),
        };
        require!(in_scope, "it is not in scope");
        Ok(object)
    }

    /// The mirror may name the source's highest manifest in `_version_`, and a replica may take
    /// the metadata table's partitions out of its properties.
    fn made_by_mirror(&self, write: &MirrorWrite<'_>, bytes: &Bytes) -> Option<Arc<Object>> {
        let text = std::str::from_utf8(bytes).ok()?;
        let versions = |key: &str| self.record.versions_of(key, write.played);
        let (like, meaning) = if let Some(folder) = write.key.strip_suffix("_version_") {
            let manifest = versions(&format!("{folder}manifest_{text}")).next()?;
            (manifest, Meaning::Pointer(text.parse().ok()?))
        } else if write.key == TableRole::Data.properties() && self.setup.scope == Scope::Table {
            versions(write.key).find_map(|it| Some((it, with_fewer_partitions(it, text)?)))?
        } else {
            return None;
        };
        Some(Arc::new(Object {
            key: write.key.to_owned(),
            bytes: bytes.clone(),
            table_role: like.table_role,
            generation: like.generation,
            meaning,
        }))
    }
}

/// The data table's properties, instants and history.
fn is_timeline(object: &Object) -> bool {
    use Meaning::{Archive, Instant, Manifest, Parquet, Pointer, Properties};
    object.table_role == TableRole::Data
        && matches!(
            object.meaning,
            Properties(_) | Instant(_) | Parquet(_) | Manifest(..) | Pointer(_) | Archive(_)
        )
}

/// The meaning of `text`, if it is `original` with partitions of the metadata table left out.
fn with_fewer_partitions(original: &Object, text: &str) -> Option<Meaning> {
    const KEY: &str = "hoodie.table.metadata.partitions";
    let Meaning::Properties(properties) = &original.meaning else {
        return None;
    };
    let other_lines = |text: &str| -> BTreeSet<String> {
        let lines = text
            .lines()
            .filter(|it| !it.is_empty() && !it.starts_with(KEY));
        lines.map(str::to_owned).collect()
    };
    let remaining = |key: &str, partitions: &[Partition]| {
        let line = text.lines().rev().find_map(|line| line.strip_prefix(key));
        let is_named = |it: &Partition| line.is_some_and(|line| line.contains(it));
        partitions.iter().copied().filter(is_named).collect()
    };
    let is_alike = other_lines(text) == other_lines(std::str::from_utf8(&original.bytes).ok()?);
    is_alike.then(|| {
        Meaning::Properties(Properties {
            available: remaining(&format!("{KEY}="), &properties.available),
            inflight: remaining(&format!("{KEY}.inflight="), &properties.inflight),
            ..properties.clone()
        })
    })
}
