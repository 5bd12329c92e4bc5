//! Zipped Hudi tables kept outside the project, in `$LAKEMIRROR_CORPUS/tables`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lakemirror_engine::Location;
use lakemirror_engine::memory::MemoryStorage;

use crate::recording::names_in;

const PROPERTIES: &str = ".hoodie/hoodie.properties";

#[derive(Clone, Debug)]
pub struct CorpusTable {
    /// The zip's name without its extension.
    pub name: String,
    /// By key under the table, with any `.crc` and `._*` files that the zip carries.
    pub files: BTreeMap<String, Bytes>,
}

/// The corpus folder. A test that needs it is ignored, and has `corpus` in its name.
pub fn folder() -> Option<PathBuf> {
    std::env::var_os("LAKEMIRROR_CORPUS").map(PathBuf::from)
}

impl CorpusTable {
    /// Panics without a corpus, so that no test passes by looping over nothing.
    pub fn all() -> impl Iterator<Item = Self> {
        let corpus = folder().expect("LAKEMIRROR_CORPUS must name the corpus");
        let names = names_in(&corpus.join("tables"), ".zip");
        names.into_iter().filter_map(|name| Self::load(&name))
    }

    /// `None` without a corpus.
    pub fn load(name: &str) -> Option<Self> {
        let path = folder()?.join(format!("tables/{name}.zip"));
        let file = File::open(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let mut zip = zip::ZipArchive::new(file).unwrap();
        let mut members = Vec::new();
        for index in 0..zip.len() {
            let (mut member, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
            if member.is_file() {
                member.read_to_end(&mut bytes).unwrap();
                let name = String::from_utf8(member.name_raw().to_vec()).unwrap();
                members.push((name, Bytes::from(bytes)));
            }
        }
        // The metadata table has properties too, further down.
        let roots = members
            .iter()
            .filter_map(|(name, _)| name.strip_suffix(PROPERTIES));
        let root = roots.min_by_key(|root| root.len()).unwrap();
        let files = members
            .iter()
            .filter_map(|(name, bytes)| Some((name.strip_prefix(root)?.to_owned(), bytes.clone())));
        Some(Self {
            name: name.to_owned(),
            files: files.collect(),
        })
    }

    pub fn insert_into(&self, storage: &MemoryStorage, table: &Location) {
        for (key, bytes) in &self.files {
            storage.insert(table, key, bytes.clone());
        }
    }

    pub fn write_to_folder(&self, table: &Path) {
        for (key, bytes) in &self.files {
            let path = table.join(key);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs LAKEMIRROR_CORPUS"]
    fn keys_are_relative_to_the_table() {
        for table in CorpusTable::all() {
            assert!(table.files.contains_key(PROPERTIES), "{}", table.name);
        }
    }
}
