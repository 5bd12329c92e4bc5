//! Which tables go where.

use std::collections::BTreeSet;
use std::time::Duration;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::format::{Scope, Settings};
use crate::problem::{Problem, Result};
use crate::state::catalogs::Catalogs;
use crate::state::kept::seconds::LONGEST;
use crate::state::skipped::SkippedRecord;
use crate::state::store::{StateStore, TableRecord, load_all, load_each};
use crate::storage::location::Location;
use crate::storage::reserved::short_digest;
use crate::storage::store::Access;

const COLLECTION: &str = "subscription";

/// A source, its mirror and the rules between them. The CLI makes one for each `sync`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    /// A table, or anything above tables.
    pub source: Location,
    pub mirror: Location,
    #[serde(default)]
    pub scope: Scope,
    /// Globs on a table's path under the source. None means every table.
    #[serde(default)]
    pub include: Vec<String>,
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Take over destinations that already hold files.
    #[serde(default)]
    pub adopt: bool,
    /// In scope `table`, replace the replica when the source is re-created, instead of holding.
    #[serde(default)]
    pub follow_recreated: bool,
    /// How long to keep the data that leaves a replica. Zero ends that, and `None` leaves each
    /// replica's retention as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retain: Option<Duration>,
    #[serde(default)]
    pub settings: Settings,
    /// The identity that reads the source and writes the mirror, if not the caller's own: on AWS,
    /// a role's ARN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The name of the credentials that read the source, in place of the role's or the caller's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror_profile: Option<String>,
    /// Where the deployed function keeps the replicas registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalogs: Option<Catalogs>,
}

/// One table of a subscription.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Table {
    /// Under the source and under the mirror alike; empty if the source is the table.
    pub path: String,
    /// [`crate::Format::name`].
    pub format: String,
}

impl Subscription {
    pub fn new(source: Location, mirror: Location, scope: Scope) -> Self {
        Self {
            source,
            mirror,
            scope,
            include: Vec::new(),
            exclude: Vec::new(),
            adopt: false,
            follow_recreated: false,
            retain: None,
            settings: Settings::default(),
            role: None,
            source_profile: None,
            mirror_profile: None,
            catalogs: None,
        }
    }

    /// Stands for the source and mirror together.
    pub fn id(&self) -> String {
        short_digest(&format!("{}\n{}", self.source, self.mirror))
    }

    /// The source's, then the mirror's.
    pub fn access(&self) -> [Access<'_>; 2] {
        let sides = [
            (&self.source, self.source_profile.as_deref()),
            (&self.mirror, self.mirror_profile.as_deref()),
        ];
        sides.map(|(root, profile)| Access { root, profile })
    }

    pub fn validate(&self) -> Result<()> {
        if self.source.overlaps(&self.mirror) {
            return Err(Problem::refused(
                &self.mirror,
                format!("the mirror overlaps its source {}", self.source),
                "Choose a mirror that is neither inside the source nor above it",
            ));
        }
        let window = self.retain.unwrap_or_default();
        if !window.is_zero() && self.scope == Scope::Timeline {
            return Err(Problem::refused(
                &self.mirror,
                "a mirror in scope `timeline` has no data to retain",
                "Use scope `table`, or leave the retention out",
            ));
        }
        if window > LONGEST {
            let cause = "the retention is longer than 3,650 days";
            return Err(Problem::refused(&self.mirror, cause, "Give a shorter one"));
        }
        if let Some(catalogs) = &self.catalogs {
            catalogs.validate()?;
            if self.scope != Scope::Table {
                return Err(Problem::refused(
                    &self.mirror,
                    "a mirror in scope `timeline` holds no data for a catalog to name",
                    "Choose scope `table`, or name no catalogs",
                ));
            }
        }
        self.filter().map(drop)
    }

    pub fn filter(&self) -> Result<Filter> {
        Filter::new(&self.include, &self.exclude)
    }

    /// Whether `reader` could take a table of this subscription's mirror for a source.
    fn feeds(&self, reader: &Self) -> bool {
        let sides = [(self, &self.mirror), (reader, &reader.source)];
        let is_excluded = |place: &Location| {
            sides.iter().any(|(side, root)| {
                let excludes = |path| side.filter().is_ok_and(|it| it.excludes(path));
                root.relative(place).is_some_and(excludes)
            })
        };
        let reach = |(side, root): (&Self, &Location), (other, other_root): (&Self, &Location)| {
            if side.include.is_empty() {
                return vec![root.clone()];
            }
            let is_ceded = |glob: &String| root == other_root && other.exclude.contains(glob);
            let globs = side.include.iter().filter(|glob| !is_ceded(glob));
            globs.map(|glob| root.join(fixed_folder(glob))).collect()
        };
        let (written, read) = (reach(sides[0], sides[1]), reach(sides[1], sides[0]));
        written.iter().any(|written| {
            let mut met = read.iter().filter(|read| read.overlaps(written));
            met.any(|read| !is_excluded(read) && !is_excluded(written))
        })
    }

    /// The record's path under this subscription, if it mirrors the table that is there.
    pub fn path_of<'r>(&self, record: &'r TableRecord) -> Option<&'r str> {
        let path = self.mirror.relative(&record.mirror)?;
        (*record.checkpoint.source.as_ref()? == self.source.join(path)).then_some(path)
    }

    pub async fn load_all(state: &dyn StateStore) -> Result<Vec<Self>> {
        load_all(state, COLLECTION).await
    }

    pub async fn load_each(state: &dyn StateStore) -> Result<Vec<Result<Self>>> {
        load_each(state, COLLECTION).await
    }

    /// Of all that are stored, readable or not.
    pub async fn ids(state: &dyn StateStore) -> Result<Vec<String>> {
        let documents = state.documents(COLLECTION).await?;
        Ok(documents.into_iter().map(|(id, _)| id).collect())
    }

    /// Stores it, in place of one with the same source and mirror.
    pub async fn store(&self, state: &dyn StateStore) -> Result<()> {
        self.validate()?;
        for other in Self::load_all(state).await? {
            if self.feeds(&other) || other.feeds(self) {
                return Err(Problem::refused(
                    &self.mirror,
                    format!(
                        "it would feed or be fed by the subscription from {} to {}",
                        other.source, other.mirror
                    ),
                    "Choose locations that do not overlap, have that one exclude these tables, or unsubscribe it first",
                ));
            }
        }
        let json = serde_json::json!(self).to_string();
        state.put_document(COLLECTION, &self.id(), &json).await
    }

    /// Removes it and its tables' checkpoints. The mirror stays.
    pub async fn remove(&self, state: &dyn StateStore) -> Result<()> {
        let id = self.id();
        state.delete_document(COLLECTION, &id).await?;
        for record in state.tables().await? {
            if record.checkpoint.subscription.as_ref() == Some(&id) {
                state.forget(&record.mirror).await?;
            }
        }
        let (roots, nothing) = ((&self.source, &self.mirror), BTreeSet::new());
        SkippedRecord::update(state, roots, &nothing, |_, _| true).await?;
        Ok(())
    }
}

/// Compiled include and exclude globs. One that matches a folder matches the tables below it.
pub struct Filter {
    include: GlobSet,
    exclude: GlobSet,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        Ok(Self {
            include: compile(include)?,
            exclude: compile(exclude)?,
        })
    }

    pub fn accepts(&self, path: &str) -> bool {
        (self.include.is_empty() || matches_self_or_above(&self.include, path))
            && !self.excludes(path)
    }

    /// Nothing at or below `path` is accepted, so it need not be searched.
    pub fn excludes(&self, path: &str) -> bool {
        matches_self_or_above(&self.exclude, path)
    }
}

fn matches_self_or_above(globs: &GlobSet, path: &str) -> bool {
    globs.is_match(path)
        || path
            .match_indices('/')
            .any(|(end, _)| globs.is_match(&path[..end]))
}

/// The folder that holds all that a glob matches.
fn fixed_folder(glob: &str) -> &str {
    match glob.find(['*', '?', '[', '{', '\\']) {
        Some(wildcard) => glob[..wildcard].rsplit_once('/').map_or("", |it| it.0),
        None => glob,
    }
}

fn compile(patterns: &[String]) -> Result<GlobSet> {
    let invalid = |error: globset::Error| {
        Problem::invalid(
            format!("`{}`", error.glob().unwrap_or("glob")),
            format!("it is no valid glob: {}", error.kind()),
            "Write a pattern such as `sales/*` or `**/tmp_*`",
        )
    };
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(
            GlobBuilder::new(pattern.trim_matches('/'))
                .build()
                .map_err(invalid)?,
        );
    }
    set.build().map_err(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_one_subscription_leaves_out_feeds_no_loop() {
        let between = |source: &str, mirror: &str, include: &str, exclude: &str| Subscription {
            include: include.split_whitespace().map(str::to_owned).collect(),
            exclude: exclude.split_whitespace().map(str::to_owned).collect(),
            ..Subscription::new(
                Location::parse(source).unwrap(),
                Location::parse(mirror).unwrap(),
                Scope::Table,
            )
        };
        for (include, exclude, path, included_back, loops) in [
            ("", "", "sales/orders", "", true),
            ("", "sales/orders", "sales/orders", "", false),
            ("", "sales", "sales/orders", "", false),
            ("", "**/orders", "sales/orders", "", false),
            ("", "sales/orders", "sales", "", true),
            ("", "sales/orders", "sales/orders2", "", true),
            ("logs/*", "", "sales/orders", "", false),
            ("s*", "", "sales/orders", "", true),
            ("", "sales/orders", "", "sales/orders", false),
            ("", "sales/orders", "", "sales/orders logs", true),
            ("", "sales/o*", "", "sales/o*", false),
            ("", "sales/o*", "", "sales/*", true),
        ] {
            let out = between("/a", "/b", include, exclude);
            let back = between(
                &format!("/b/{path}"),
                &format!("/a/{path}"),
                included_back,
                "",
            );
            let found = (out.feeds(&back), back.feeds(&out));
            assert_eq!(found, (loops, loops), "{out:?} {back:?}");
        }
    }

    #[test]
    fn exclusion_wins_and_a_folder_stands_for_its_tables() {
        let filter = Filter::new(&["sales".into()], &["**/tmp_*".into()]).unwrap();
        assert!(filter.accepts("sales/eu/orders"));
        assert!(!filter.accepts("sales/eu/tmp_orders"));
        assert!(!filter.accepts("sales2/orders"));
    }
}
