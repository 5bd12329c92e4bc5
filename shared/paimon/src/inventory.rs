//! The objects that one side really holds, and which of them is the file that metadata names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakemirror_engine::verification::Pair;
use lakemirror_engine::{Object, Reader, Result, Scope, reserved};

use crate::kinds::{Kind, Kinds};
use crate::layout::{File, Tier};
use crate::manifests::Flaw;
use crate::names::{MANIFESTS, last_segment};
use crate::partition::Partitioning;

pub struct Inventory {
    /// In key order, without lakemirror's own folder.
    objects: Vec<(Object, Kind)>,
    /// The real keys of files that are not where Java would have put them.
    stand_ins: BTreeMap<Arc<str>, String>,
}

/// The folder that holds every write-once file of a scope.
pub fn folder_of(scope: Scope) -> &'static str {
    if scope == Scope::Table { "" } else { MANIFESTS }
}

impl Inventory {
    pub async fn list(reader: &Reader, scope: Scope) -> Result<Self> {
        Ok(Self::of(reader.objects(folder_of(scope)).await?))
    }

    pub fn of(objects: Vec<Object>) -> Self {
        let kinds = Kinds::among(&objects);
        Self::of_kinds(objects, &kinds)
    }

    /// The source's and the mirror's.
    pub fn of_pairs(pairs: Vec<Pair>) -> (Self, Self) {
        let sides = pairs.into_iter().map(|pair| (pair.source, pair.mirror));
        let (theirs, ours): (Vec<_>, Vec<_>) = sides.unzip();
        let of = |objects: Vec<Option<Object>>| Self::of(objects.into_iter().flatten().collect());
        (of(theirs), of(ours))
    }

    pub fn of_kinds(mut objects: Vec<Object>, kinds: &Kinds) -> Self {
        objects.retain(|object| !reserved::is_reserved(&object.key));
        objects.sort_by(|left, right| left.key.cmp(&right.key));
        objects.dedup_by(|left, right| left.key == right.key);
        let with_kind = |object: Object| {
            let kind = kinds.of(&object.key);
            (object, kind)
        };
        Self {
            objects: objects.into_iter().map(with_kind).collect(),
            stand_ins: BTreeMap::new(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Object> {
        let index = (self.objects).binary_search_by(|(object, _)| object.key.as_str().cmp(key));
        Some(&self.objects[index.ok()?].0)
    }

    /// Where a file lies, or should.
    pub fn key_of<'k>(&'k self, file: &'k File) -> &'k str {
        self.stand_ins
            .get(&file.key)
            .map_or(&*file.key, String::as_str)
    }

    pub fn find(&self, file: &File) -> Option<&Object> {
        self.get(self.key_of(file))
    }

    pub fn find_whole(&self, file: &File) -> Option<&Object> {
        self.find(file).filter(|object| file.fits(object.size))
    }

    pub fn check(&self, file: &File) -> Result<(), Flaw> {
        match self.find(file) {
            Some(object) if file.fits(object.size) => Ok(()),
            Some(object) => Err(Flaw::short(file, object.size)),
            None => Err(Flaw::missing(&file.key)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Object, Kind)> {
        self.objects.iter().map(|(object, kind)| (object, *kind))
    }

    pub fn of_kind(&self, wanted: Kind) -> impl Iterator<Item = &Object> {
        let of_kind = self.iter().filter(move |(_, kind)| *kind == wanted);
        of_kind.map(|(object, _)| object)
    }

    pub fn files(&self) -> impl Iterator<Item = &Object> {
        self.of_kind(Kind::File)
    }
}

/// Whether the source's whole copy of a file should replace what the mirror has. These files never
/// change, so if sizes differ one side is damaged: the shorter, unless the metadata gives the size.
pub fn must_copy(file: &File, theirs: &Object, ours: Option<&Object>) -> bool {
    ours.is_none_or(|ours| {
        let is_named = |object: &Object| file.size == Some(object.size);
        !is_named(ours) && (is_named(theirs) || ours.size < theirs.size)
    })
}

/// Finds the files that no side has at Java's key: pypaimon before 2.1 spells partition folders its
/// own way, and a JVM spells some values by its version and time zone.
///
/// A name alone proves nothing, as `FileMetaUtils` keeps Hive's file names, which repeat in every
/// partition. So an object stands in only if nothing names its own key, it could be this file, and
/// neither of the two has another match.
pub fn find_stand_ins<'f>(
    sides: &mut [&mut Inventory],
    partitioning: &Partitioning,
    named: impl IntoIterator<Item = &'f File>,
) {
    let named: BTreeMap<&str, &File> = named.into_iter().map(|it| (&*it.key, it)).collect();
    let mut unnamed = BTreeMap::<&str, Vec<&Object>>::new();
    for object in sides.iter().flat_map(|side| side.files()) {
        if Tier::of(&object.key) == Tier::Data && !named.contains_key(object.key.as_str()) {
            let name = last_segment(&object.key).1;
            unnamed.entry(name).or_default().push(object);
        }
    }
    let mut claims = BTreeMap::<&str, Vec<Option<&File>>>::new();
    for (key, &file) in &named {
        let Some(namesakes) = unnamed.get(last_segment(key).1) else {
            continue;
        };
        if sides.iter().any(|side| side.get(key).is_some()) {
            continue;
        }
        let fitting = namesakes
            .iter()
            .filter(|it| file.could_be(it, partitioning));
        let keys: BTreeSet<&str> = fitting.map(|object| object.key.as_str()).collect();
        for key in &keys {
            let sole_match = (keys.len() == 1).then_some(file);
            claims.entry(*key).or_default().push(sole_match);
        }
    }
    let stand_in = |(key, files): (&str, Vec<Option<&File>>)| match files[..] {
        [Some(file)] => Some((file.key.clone(), key.to_owned())),
        _ => None,
    };
    let stand_ins: BTreeMap<_, _> = claims.into_iter().filter_map(stand_in).collect();
    for side in sides {
        side.stand_ins.clone_from(&stand_ins);
    }
}
