//! `--action` and `--partition`.

use globset::{Glob, GlobMatcher};
use lakemirror_engine::history::{Head, Instant, Kind, PackedInstant, PartitionChange};

#[derive(clap::Args)]
pub struct Filters {
    /// Only this action or operation, such as clean, compaction or delete_partition; may be repeated
    #[arg(long = "action", value_name = "NAME", value_delimiter = ',')]
    pub actions: Vec<String>,

    /// Only instants that touched this partition: its path, a parent, one value or a glob; may be repeated
    #[arg(long = "partition", value_name = "PATH", value_parser = Partition::parse)]
    partitions: Vec<Partition>,
}

#[derive(Clone)]
struct Partition {
    text: String,
    /// A name with brackets may be no glob, and still a name.
    glob: Option<GlobMatcher>,
}

impl Partition {
    fn parse(text: &str) -> Result<Self, std::convert::Infallible> {
        let text = text.trim_matches('/');
        Ok(Self {
            text: text.to_owned(),
            glob: Glob::new(text).ok().map(|glob| glob.compile_matcher()),
        })
    }

    fn matches(&self, name: &str) -> bool {
        let is_parent = |rest: &str| rest.is_empty() || rest.starts_with('/');
        let is_level = |level: &str| {
            level == self.text || level.split_once('=').is_some_and(|(_, it)| it == self.text)
        };
        name.strip_prefix(&self.text).is_some_and(is_parent)
            || name.split('/').any(is_level)
            || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
    }
}

impl Filters {
    /// An instant whose metadata is damaged may have touched any partition, so it stays.
    pub fn accept(&self, instant: &PackedInstant) -> bool {
        let is_named =
            |action: &String| words(instant.head()).any(|it| it.eq_ignore_ascii_case(action));
        let may_touch = |it: Instant| it.damaged || self.partitions_of(&it).next().is_some();
        (self.actions.is_empty() || self.actions.iter().any(is_named))
            && (self.partitions.is_empty() || may_touch(instant.unpack()))
    }

    /// Those that were asked for.
    pub fn partitions_of<'a>(
        &'a self,
        instant: &'a Instant,
    ) -> impl Iterator<Item = &'a PartitionChange> {
        let partitions = instant.changes.iter().flat_map(|it| &it.partitions);
        partitions.filter(|partition| {
            let mut wanted = self.partitions.iter();
            self.partitions.is_empty() || wanted.any(|it| it.matches(&partition.name))
        })
    }
}

/// What `--action` finds an instant by. A compaction completes as a commit, and is still one.
pub fn words(instant: Head<'_>) -> impl Iterator<Item = &str> {
    let service = match instant.kind {
        Kind::Compaction => Some("compaction"),
        Kind::Clustering => Some("clustering"),
        _ if instant.operation == Some("log_compact") => Some("logcompaction"),
        _ => None,
    };
    [Some(instant.action), instant.operation, service]
        .into_iter()
        .flatten()
}

#[test]
fn a_partition_is_found_by_path_parent_value_or_glob() {
    let matches = |text| {
        Partition::parse(text)
            .unwrap()
            .matches("year=2026/city=a[b")
    };
    for text in [
        "year=2026/city=a[b",
        "year=2026/",
        "city=a[b",
        "2026",
        "year=202?/*",
    ] {
        assert!(matches(text), "{text}");
    }
    for text in ["year=202", "year", "city=a", "", "year=2025/*"] {
        assert!(!matches(text), "{text}");
    }
}
