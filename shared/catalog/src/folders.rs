//! Which partitions' folders a table has. One listing answers for a thousand of them.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::reader::read_all;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Reader, Result};

pub(crate) struct Folders<'a> {
    table: &'a Reader,
    /// The folders in each folder that was listed, all with their trailing slash.
    listed: BTreeMap<String, BTreeSet<String>>,
    /// Those that were asked about, and the folders above them.
    named: BTreeSet<String>,
}

/// `a/`, `a/b/` for `a/b`.
fn lineage(path: &str) -> impl Iterator<Item = String> {
    let ends = path
        .match_indices('/')
        .map(|(end, _)| end)
        .chain([path.len()]);
    ends.filter(|end| *end > 0)
        .map(|end| format!("{}/", &path[..end]))
}

fn parent(folder: &str) -> &str {
    let above = folder.trim_end_matches('/').rfind('/');
    &folder[..above.map_or(0, |end| end + 1)]
}

impl<'a> Folders<'a> {
    pub fn new(table: &'a Reader) -> Self {
        Self {
            table,
            listed: BTreeMap::new(),
            named: BTreeSet::new(),
        }
    }

    /// Lists the table's root and the folders above these paths.
    pub async fn load(&mut self, paths: impl IntoIterator<Item = &str>) -> Result<()> {
        let mut parents = BTreeSet::from([String::new()]);
        for folder in paths.into_iter().flat_map(lineage) {
            parents.insert(parent(&folder).to_owned());
            self.named.insert(folder);
        }
        parents.retain(|folder| !self.listed.contains_key(folder));
        let list = |folder: &String| self.table.list(ListRequest::delimited(folder.clone()));
        let listings = read_all(parents.iter().map(list).collect::<Vec<_>>()).await?;
        let folders = listings
            .into_iter()
            .map(|it| BTreeSet::from_iter(it.folders));
        self.listed.extend(parents.into_iter().zip(folders));
        Ok(())
    }

    /// For a path that was loaded.
    pub fn has(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        let siblings = self.listed.get(parent(&folder));
        path.is_empty() || siblings.is_some_and(|it| it.contains(&folder))
    }

    /// The folders, hidden ones aside, that neither are a loaded path nor lie above one.
    pub fn unnamed(&self) -> impl Iterator<Item = &str> {
        let is_hidden = |folder: &str| folder[parent(folder).len()..].starts_with('.');
        let folders = self.listed.values().flatten();
        folders
            .filter(move |it| !self.named.contains(*it) && !is_hidden(it))
            .map(|it| it.trim_end_matches('/'))
    }
}
