//! The names in a table that are used again, and so are known by listing: schemas, snapshots,
//! changelogs, their hints, tags and consumers. These are its *records*; every other object is
//! written once and named by a record.

use std::fmt;

pub const BRANCHES: &str = "branch/";
pub const MANIFESTS: &str = "manifest/";
pub const INDEXES: &str = "index/";
pub const STATISTICS: &str = "statistics/";

/// A numbered series with its two hints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chain {
    Snapshots,
    Changelogs,
}

impl Chain {
    pub const BOTH: [Self; 2] = [Self::Snapshots, Self::Changelogs];

    fn word(self) -> &'static str {
        match self {
            Self::Snapshots => "snapshot",
            Self::Changelogs => "changelog",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Schema(u64),
    /// One snapshot or changelog of a chain.
    Numbered(Chain, u64),
    Tag(String),
    Latest(Chain),
    Earliest(Chain),
    Consumer(String),
}

impl Item {
    /// Whether it is snapshot JSON, and so keeps files alive.
    pub fn is_root(&self) -> bool {
        matches!(self, Self::Numbered(..) | Self::Tag(_))
    }

    /// Whether it only holds a position, which changes without any event of interest.
    pub fn is_pointer(&self) -> bool {
        matches!(
            self,
            Self::Latest(_) | Self::Earliest(_) | Self::Consumer(_)
        )
    }

    fn parse(folder: &str, file: &str) -> Option<Self> {
        let chain = Chain::BOTH.into_iter().find(|chain| chain.word() == folder);
        match (chain, file) {
            (Some(chain), "LATEST") => return Some(Self::Latest(chain)),
            (Some(chain), "EARLIEST") => return Some(Self::Earliest(chain)),
            _ => {}
        }
        let rest = file.strip_prefix(folder)?.strip_prefix('-')?;
        let name = (!rest.is_empty() && !is_temporary(file)).then(|| rest.to_owned());
        let id = rest.parse().ok().filter(|id: &u64| id.to_string() == rest);
        match folder {
            "schema" => id.map(Self::Schema),
            "tag" => name.map(Self::Tag),
            "consumer" => name.map(Self::Consumer),
            _ => Some(Self::Numbered(chain?, id?)),
        }
    }
}

/// Each branch has its own records, and all share manifests and data.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Branch {
    Main,
    Named(String),
}

impl Branch {
    /// Empty, or with a trailing slash.
    pub fn folder(&self) -> String {
        match self {
            Self::Main => String::new(),
            Self::Named(name) => format!("{BRANCHES}branch-{name}/"),
        }
    }

    pub fn name(&self, item: Item) -> Name {
        Name {
            branch: self.clone(),
            item,
        }
    }
}

/// A record's key, parsed. It displays as that key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub branch: Branch,
    pub item: Item,
}

impl Name {
    /// Parses a key that is relative to its table.
    pub fn parse(key: &str) -> Option<Self> {
        let (table, name) = Self::split(key)?;
        table.is_empty().then_some(name)
    }

    /// Splits any key that ends in a record's name into the table's path and that name.
    pub fn split(key: &str) -> Option<(&str, Self)> {
        let (rest, file) = last_segment(key);
        let (rest, folder) = last_segment(rest);
        let item = Item::parse(folder, file)?;
        let (table, branch) = split_branch(rest);
        Some((table, Self { branch, item }))
    }
}

/// Splits the folder of a branch into the table's path and the branch. A branch's name may have
/// slashes, as `BranchManager.validateBranch` allows them.
pub fn split_branch(folder: &str) -> (&str, Branch) {
    let split = (folder.rsplit_once("/branch/branch-"))
        .or_else(|| Some(("", folder.strip_prefix("branch/branch-")?)));
    match split {
        Some((table, name)) => (table, Branch::Named(name.to_owned())),
        None => (folder, Branch::Main),
    }
}

/// Whether a file name is that of a write in progress. `Path.createTempPath` makes
/// `.NAME.UUID.tmp`, and other writers leave out the first dot. A tag may be called `old.tmp`.
pub fn is_temporary(file: &str) -> bool {
    file.strip_suffix(".tmp").is_some_and(|stem| {
        let random = stem.chars().rev().take_while(char::is_ascii_hexdigit);
        stem.starts_with('.') || random.count() >= 8
    })
}

pub fn last_segment(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.branch.folder())?;
        match &self.item {
            Item::Schema(id) => write!(f, "schema/schema-{id}"),
            Item::Numbered(chain, id) => write!(f, "{0}/{0}-{id}", chain.word()),
            Item::Tag(name) => write!(f, "tag/tag-{name}"),
            Item::Latest(chain) => write!(f, "{}/LATEST", chain.word()),
            Item::Earliest(chain) => write!(f, "{}/EARLIEST", chain.word()),
            Item::Consumer(name) => write!(f, "consumer/consumer-{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_under_any_table() {
        for key in [
            "schema/schema-0",
            "snapshot/snapshot-12",
            "snapshot/LATEST",
            "changelog/changelog-3",
            "tag/tag-2024-01-02 03",
            "branch/branch-a b/snapshot/EARLIEST",
            "branch/branch-dev/consumer/consumer-x",
            "branch/branch-feature/x/schema/schema-1",
            "tag/tag-old.tmp",
        ] {
            let name = Name::parse(key).unwrap();
            assert_eq!(name.to_string(), key);
            assert_eq!(
                Name::split(&format!("wh/branch/t/{key}")),
                Some(("wh/branch/t", name))
            );
        }
    }

    #[test]
    fn temporary_files_and_near_misses_are_no_records() {
        for key in [
            "snapshot/snapshot-20a1b2c3d.tmp",
            "snapshot/.snapshot-2.0a1b2c3d.tmp",
            "snapshot/.snapshot-2.crc",
            "snapshot/snapshot-02",
            "snapshot/snapshot-+2",
            "snapshot/schema-0",
            "schema/LATEST",
            "tag/tag-v1.0a1b2c3d.tmp",
            "tag/tag-success-file/v1_SUCCESS",
            "bucket-0/changelog-0a1b-0.parquet",
        ] {
            assert_eq!(Name::split(key), None, "{key}");
        }
    }
}
