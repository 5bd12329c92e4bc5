//! Finding tables under a prefix without walking their partitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::format::Formats;
use crate::problem::{Problem, Result};
use crate::state::subscription::{Filter, Table};
use crate::storage::location::join_key;
use crate::storage::reader::Reader;
use crate::storage::store::{ListRequest, Page};

const FOLDERS_PER_STEP: usize = 32;
/// Deeper folders are not searched, which also ends a loop of symbolic links.
const DEEPEST: usize = 12;
/// Hadoop's jobs and macOS's zip files leave folders in these that only look like tables.
const SCRATCH_FOLDERS: [&str; 2] = ["_temporary", "__MACOSX"];

/// A depth-first search that can be stored between steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pending: Vec<Folder>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Folder {
    path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// What a search needs besides its position.
pub struct Terms<'a> {
    pub root: &'a Reader,
    pub formats: &'a Formats,
    pub filter: &'a Filter,
    /// Formats by path. A known table is reported without being listed.
    pub known: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub tables: Vec<Table>,
    /// Folders that could not be searched; the others were.
    pub problems: Vec<Problem>,
}

enum Visit {
    Table(String),
    Folder(Page),
}

impl Default for Search {
    fn default() -> Self {
        Self {
            pending: vec![Folder::default()],
        }
    }
}

impl Search {
    pub fn is_finished(&self) -> bool {
        self.pending.is_empty()
    }

    /// Independent searches of about `bytes` of JSON each; none if this one is finished.
    pub fn split(self, bytes: usize) -> Vec<Self> {
        let (mut pieces, mut used) = (Vec::<Self>::new(), 0);
        for folder in self.pending {
            let size = serde_json::json!(folder).to_string().len() + 1;
            used += size;
            match pieces.last_mut().filter(|_| used <= bytes) {
                Some(piece) => piece.pending.push(folder),
                None => {
                    used = size;
                    let pending = vec![folder];
                    pieces.push(Self { pending });
                }
            }
        }
        pieces
    }

    /// Searches to the end; tables come sorted by path.
    pub async fn run(terms: &Terms<'_>) -> Found {
        let (mut search, mut found) = (Self::default(), Found::default());
        while !search.is_finished() {
            let step = search.step(terms).await;
            found.tables.extend(step.tables);
            found.problems.extend(step.problems);
        }
        found.tables.sort();
        found
    }

    /// Lists a few folders, in parallel.
    pub async fn step(&mut self, terms: &Terms<'_>) -> Found {
        let folders = self
            .pending
            .split_off(self.pending.len().saturating_sub(FOLDERS_PER_STEP));
        let mut visits = Vec::new();
        for folder in &folders {
            visits.push(visit(terms, folder));
        }
        let visits = futures::future::join_all(visits).await;
        let mut found = Found::default();
        for (Folder { path, .. }, visit) in folders.into_iter().zip(visits) {
            match visit {
                Ok(Visit::Table(format)) if terms.filter.accepts(&path) => {
                    found.tables.push(Table { path, format });
                }
                Ok(Visit::Table(_)) => {}
                Ok(Visit::Folder(page)) => self.descend(terms, path, page),
                Err(problem) => found.problems.push(problem),
            }
        }
        found
    }

    fn descend(&mut self, terms: &Terms<'_>, path: String, page: Page) {
        let names = page.folders.iter().map(|name| name.trim_end_matches('/'));
        let children: Vec<Folder> = names
            .filter(|name| !name.is_empty() && !is_hidden(name))
            .map(|name| join_key(&path, name))
            .filter(|path| path.split('/').count() <= DEEPEST && !terms.filter.excludes(path))
            .map(|path| Folder { path, token: None })
            .collect();
        if page.next.is_some() {
            self.pending.push(Folder {
                path,
                token: page.next,
            });
        }
        self.pending.extend(children);
    }
}

/// Whether `path` leads through a folder for trash, scratch space or another format's metadata.
/// No table is looked for there, and no event from there wakes one.
pub(crate) fn is_hidden(path: &str) -> bool {
    path.split('/')
        .any(|name| name.starts_with('.') || SCRATCH_FOLDERS.contains(&name))
}

async fn visit(terms: &Terms<'_>, folder: &Folder) -> Result<Visit> {
    if let Some(format) = terms.known.get(&folder.path) {
        return Ok(Visit::Table(format.clone()));
    }
    let reader = terms.root.at(&folder.path);
    let request = ListRequest {
        token: folder.token.clone(),
        ..ListRequest::delimited("")
    };
    let page = reader.full_page(&request).await?;
    if folder.token.is_none()
        && let Some(format) = terms.formats.detect(&reader, &page).await?
    {
        return Ok(Visit::Table(format.to_owned()));
    }
    // A Delta table's partitions hold no tables either.
    let foreign_table = page.folders.iter().any(|name| name == "_delta_log/");
    Ok(Visit::Folder(if foreign_table {
        Page::default()
    } else {
        page
    }))
}
