//! Finding tables under a prefix without walking their partitions.

mod foreign;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::format::Formats;
use crate::problem::{Problem, Result};
use crate::state::skipped::Skipped;
use crate::state::subscription::{Filter, Table};
use crate::storage::location::{below, join_key};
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
    /// Known tables are listed too, to see what else has metadata in them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lists_known: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Folder {
    path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    /// The last folder of the pages before `token`, with its slash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    after: Option<String>,
    /// It lies in a skipped table, whose data files need no mention of their own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_skipped: bool,
}

impl Folder {
    /// Whether a search of it comes to `path`.
    fn leads_to(&self, path: &str) -> bool {
        below(&self.path, path).is_some_and(|rest| match (&self.token, &self.after) {
            (None, _) => true,
            (Some(_), None) => !rest.is_empty(),
            (Some(_), Some(after)) => {
                !rest.starts_with(after.as_str()) && format!("{rest}/") > *after
            }
        })
    }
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

/// What a search found, with what it passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    pub found: Found,
    pub skipped: BTreeSet<Skipped>,
}

#[derive(Default)]
struct Visit {
    /// The format of the table that the folder is.
    owner: Option<String>,
    /// The other formats that have metadata in it.
    others: Vec<&'static str>,
    page: Page,
}

/// How much a visit finds out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    Tables,
    Skipped,
    SkippedInKnownTables,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            pending: vec![Folder::default()],
            lists_known: false,
        }
    }
}

impl Search {
    /// A whole search, whose [`Search::cover_step`] also lists the tables that are known.
    pub(crate) fn listing_known() -> Self {
        Self {
            lists_known: true,
            ..Self::default()
        }
    }

    pub(crate) fn lists_known(&self) -> bool {
        self.lists_known
    }

    /// Whether the steps from this search to `later` have seen all that there is at `path`.
    pub(crate) fn has_covered(&self, later: &Self, path: &str) -> bool {
        let is_open = |it: &Folder| it.leads_to(path) || below(path, &it.path).is_some();
        self.pending.iter().any(|it| it.leads_to(path)) && !later.pending.iter().any(is_open)
    }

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
                    pieces.push(Self {
                        pending: vec![folder],
                        lists_known: self.lists_known,
                    });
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
        let mut coverage = Coverage::default();
        self.advance(terms, Sight::Tables, &mut coverage).await;
        coverage.found
    }

    /// As [`Search::step`], and also adds to `coverage` what is passed over.
    pub(crate) async fn cover_step(&mut self, terms: &Terms<'_>, coverage: &mut Coverage) {
        let sight = match self.lists_known {
            true => Sight::SkippedInKnownTables,
            false => Sight::Skipped,
        };
        self.advance(terms, sight, coverage).await;
    }

    async fn advance(&mut self, terms: &Terms<'_>, sight: Sight, coverage: &mut Coverage) {
        let folders = self
            .pending
            .split_off(self.pending.len().saturating_sub(FOLDERS_PER_STEP));
        let mut visits = Vec::new();
        for folder in &folders {
            visits.push(visit(terms, folder, sight));
        }
        let visits = futures::future::join_all(visits).await;
        for (mut folder, visit) in folders.into_iter().zip(visits) {
            let visit = match visit {
                Ok(visit) => visit,
                Err(problem) => {
                    coverage.found.problems.push(problem);
                    continue;
                }
            };
            if terms.filter.accepts(&folder.path) {
                coverage.add(&folder, &visit);
            }
            // A Delta table's partitions hold no tables either.
            if visit.owner.is_none() && !visit.others.contains(&foreign::DELTA) {
                folder.in_skipped |= !visit.others.is_empty();
                self.descend(terms, folder, visit.page);
            }
        }
    }

    fn descend(&mut self, terms: &Terms<'_>, folder: Folder, mut page: Page) {
        let names = page.folders.iter().map(|name| name.trim_end_matches('/'));
        let children: Vec<Folder> = names
            .filter(|name| !name.is_empty() && !is_hidden(name))
            .map(|name| join_key(&folder.path, name))
            .filter(|path| path.split('/').count() <= DEEPEST && !terms.filter.excludes(path))
            .map(|path| Folder {
                path,
                in_skipped: folder.in_skipped,
                ..Folder::default()
            })
            .collect();
        if page.next.is_some() {
            self.pending.push(Folder {
                token: page.next,
                after: page.folders.pop().or(folder.after),
                ..folder
            });
        }
        self.pending.extend(children);
    }
}

impl Coverage {
    fn add(&mut self, folder: &Folder, visit: &Visit) {
        let skipped = |path: &str, kind: &str| Skipped {
            path: path.to_owned(),
            kind: kind.to_owned(),
            inside: visit.owner.clone(),
        };
        let path = folder.path.as_str();
        if let Some(format) = visit.owner.clone() {
            (self.skipped).extend(visit.others.iter().map(|kind| skipped(path, kind)));
            let path = path.to_owned();
            self.found.tables.push(Table { path, format });
        } else if let Some(kind) = visit.others.first() {
            self.skipped.insert(skipped(path, kind));
        } else if !folder.in_skipped {
            let table = foreign::above_partitions(path);
            (self.skipped).extend(foreign::file_kinds(&visit.page).map(|it| skipped(table, it)));
        }
    }
}

/// Whether `path` leads through a folder for trash, scratch space or another format's metadata.
/// No table is looked for there, and no event from there wakes one.
pub(crate) fn is_hidden(path: &str) -> bool {
    path.split('/')
        .any(|name| name.starts_with('.') || SCRATCH_FOLDERS.contains(&name))
}

async fn visit(terms: &Terms<'_>, folder: &Folder, sight: Sight) -> Result<Visit> {
    let mut visit = Visit {
        owner: terms.known.get(&folder.path).cloned(),
        ..Visit::default()
    };
    if visit.owner.is_some() && sight != Sight::SkippedInKnownTables {
        return Ok(visit);
    }
    let reader = terms.root.at(&folder.path);
    let request = ListRequest {
        token: folder.token.clone(),
        ..ListRequest::delimited("")
    };
    let page = reader.full_page(&request).await?;
    if folder.token.is_none() {
        let claimants = terms.formats.claimants(&reader, &page).await?;
        visit.owner = (visit.owner).or_else(|| claimants.first().map(|it| (*it).to_owned()));
        visit.others = claimants;
        (visit.others).retain(|format| visit.owner.as_deref() != Some(*format));
    }
    if folder.token.is_none() && sight != Sight::Tables {
        (visit.others).extend(foreign::metadata_kinds(&reader, &page).await?);
    } else if page.folders.iter().any(|name| name == foreign::DELTA_LOG) {
        visit.others.push(foreign::DELTA);
    }
    Ok(Visit { page, ..visit })
}
