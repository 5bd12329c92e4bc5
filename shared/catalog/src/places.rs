//! Locations as catalogs spell them, and moving them from one root to another.
//!
//! What follows a root is kept letter for letter: only its writer knows how a partition is spelled.

use std::borrow::Cow;

use lakemirror_engine::Location;
use serde_json::{Map, Value};

const S3: &str = "s3://";
const HADOOP_S3: [&str; 2] = ["s3a://", "s3n://"];
const FILE: &str = "file:";
/// Fields that hold a user's words or data, which may happen to look like a location.
const NOT_LOCATIONS: [&str; 4] = ["Columns", "Description", "PartitionKeys", "Values"];

/// The scheme that differs from a [`Location`]'s, and the text as that would spell it.
fn respell(text: &str) -> (Option<&'static str>, Cow<'_, str>) {
    for scheme in HADOOP_S3 {
        if let Some(rest) = text.strip_prefix(scheme) {
            return (Some(scheme), format!("{S3}{rest}").into());
        }
    }
    match text.strip_prefix(FILE) {
        Some(path) => (Some(FILE), path.strip_prefix("//").unwrap_or(path).into()),
        None => (None, text.into()),
    }
}

/// One spelling of a stored location, equal to that of the [`Location`] that it means.
pub(crate) fn canonical(text: &str) -> String {
    respell(text).1.trim_end_matches('/').to_owned()
}

/// What follows `root` in `text`, by whole segments: nothing, or a path with its first slash.
fn after<'t>(root: &str, text: &'t str) -> Option<&'t str> {
    let rest = text.strip_prefix(root)?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

/// A location under which stored ones are looked for.
#[derive(Clone, Debug)]
pub(crate) struct Root(String);

impl Root {
    pub fn new(location: &Location) -> Self {
        Self(canonical(&location.to_string()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The path from here down to a stored location, without outer slashes.
    pub fn path_to(&self, text: &str) -> Option<String> {
        Some(
            after(&self.0, &respell(text).1)?
                .trim_matches('/')
                .to_owned(),
        )
    }
}

pub(crate) struct Relocation {
    from: Vec<Root>,
    to: Root,
}

impl Relocation {
    pub fn new<'l>(from: impl IntoIterator<Item = &'l Location>, to: &Location) -> Self {
        Self {
            from: from.into_iter().map(Root::new).collect(),
            to: Root::new(to),
        }
    }

    /// The scheme stays where it can, as an engine may have a file system for only that one.
    fn moved(&self, text: &str) -> Option<String> {
        let (scheme, text) = respell(text);
        let rest = self.from.iter().find_map(|root| after(&root.0, &text))?;
        let to = self.to.as_str();
        Some(match (scheme, to.strip_prefix(S3)) {
            (Some(FILE), _) if to.starts_with('/') => format!("{FILE}{to}{rest}"),
            (Some(scheme), Some(to)) if scheme != FILE => format!("{scheme}{to}{rest}"),
            _ => format!("{to}{rest}"),
        })
    }

    /// Moves every location in a definition, whichever field holds it. Returns whether there was one.
    pub fn apply(&self, fields: &mut Map<String, Value>) -> bool {
        let mut has_moved = false;
        for (name, value) in fields {
            has_moved |= !NOT_LOCATIONS.contains(&name.as_str()) && self.apply_to(value);
        }
        has_moved
    }

    fn apply_to(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => self.moved(text).map(|moved| *text = moved).is_some(),
            Value::Array(items) => {
                items
                    .iter_mut()
                    .map(|it| self.apply_to(it))
                    .filter(|it| *it)
                    .count()
                    > 0
            }
            Value::Object(fields) => self.apply(fields),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_moves_by_whole_segments_and_keeps_its_scheme_and_its_end() {
        for (from, to, stored, moved) in [
            ("s3://a/t", "s3://b/x/t", "s3://a/t", Some("s3://b/x/t")),
            ("s3://a/t", "s3://b/t", "s3a://a/t/", Some("s3a://b/t/")),
            (
                "s3://a/t",
                "s3://b/t",
                "s3n://a/t/d=a%2Fb c",
                Some("s3n://b/t/d=a%2Fb c"),
            ),
            (
                "s3://a",
                "s3://b/t",
                "s3://a/2026//01",
                Some("s3://b/t/2026//01"),
            ),
            ("s3://a/t", "s3://b/t", "s3://a/t2", None),
            ("s3://a", "s3://b", "s3://a2/t", None),
            ("s3://a/t", "s3://b/t", "see s3://a/t", None),
            ("/a/t", "/b/t", "file:/a/t/p", Some("file:/b/t/p")),
            ("/a/t", "s3://b/t", "file:///a/t/p", Some("s3://b/t/p")),
            ("s3://a/t", "/b/t", "s3a://a/t/p", Some("/b/t/p")),
        ] {
            let [from, to] = [from, to].map(|it| Location::parse(it).unwrap());
            let found = Relocation::new([&from], &to).moved(stored);
            assert_eq!(found.as_deref(), moved, "{stored}");
        }
    }
}
