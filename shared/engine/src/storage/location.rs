//! Folders and prefixes in buckets, parsed once into one spelling.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::problem::{Problem, Result};
use crate::storage::service::is_name;
pub use crate::storage::service::{AzureAccount, Endpoint, Service};

/// An absolute place, such as `s3://bucket/prefix` or `/folder`. It may also name one object.
/// Buckets of one name on two services are two places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    bucket: Option<String>,
    path: String,
    service: Service,
}

const SPELLING: &str =
    "Give a folder, s3://bucket/prefix, az://container@account/prefix or gs://bucket/prefix";

impl Location {
    pub fn s3(bucket: &str, prefix: &str) -> Self {
        Self {
            bucket: Some(bucket.to_owned()),
            path: prefix.trim_matches('/').to_owned(),
            service: Service::S3,
        }
    }

    /// Parses an object store's URL, `file://` or an absolute path.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_in(text, None)
    }

    /// As [`Location::parse`], and takes a relative path from `working_folder`.
    pub fn parse_in(text: &str, working_folder: Option<&str>) -> Result<Self> {
        let invalid = |cause: &str| Problem::invalid(format!("`{text}`"), cause, SPELLING);
        let url = text
            .split_once(":/")
            .map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))
            .filter(|(scheme, _)| {
                let plain = scheme.strip_prefix("s3+").unwrap_or(scheme);
                plain.chars().all(|c| c.is_ascii_alphanumeric())
            });
        if let Some((scheme, rest)) = &url
            && let Some(split) = Service::split(scheme, rest.strip_prefix('/').unwrap_or_default())
        {
            let (service, bucket, prefix) = split.map_err(invalid)?;
            if !is_name(bucket) {
                return Err(invalid("it has no valid bucket name"));
            }
            if prefix.split('/').any(|part| part == "." || part == "..") {
                return Err(invalid("a prefix cannot hold `.` or `..`"));
            }
            return Ok(Self {
                service,
                ..Self::s3(bucket, prefix)
            });
        }
        match url {
            Some((scheme, rest)) if scheme == "file" => {
                let rest = rest.strip_prefix("/localhost/").unwrap_or(rest);
                if rest.starts_with('/') && !rest.starts_with("//") {
                    return Err(invalid(
                        "a file URL needs three slashes, as in file:///lake",
                    ));
                }
                let path = percent_decode_str(rest).decode_utf8();
                Ok(Self::folder(&path.map_err(|_| invalid("it is not UTF-8"))?))
            }
            Some((scheme, _)) => Err(invalid(&format!("the scheme `{scheme}` is not supported"))),
            None if text.is_empty() => Err(invalid("the location is empty")),
            None if text.starts_with('/') => Ok(Self::folder(text)),
            None => working_folder
                .map(|base| Self::folder(&format!("{base}/{text}")))
                .ok_or_else(|| invalid("a relative path has no meaning here")),
        }
    }

    fn folder(path: &str) -> Self {
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        Self {
            bucket: None,
            path: parts.join("/"),
            service: Service::Folders,
        }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// The same bucket and path on an S3 server of its own. Any other kind of place stays as it is.
    pub fn on_server(&self, endpoint: &Endpoint) -> Self {
        self.with_s3_service(Service::S3At(endpoint.clone()))
    }

    /// As query engines spell it, which are told of an S3 server in their settings.
    pub fn without_server(&self) -> Self {
        self.with_s3_service(Service::S3)
    }

    fn with_s3_service(&self, service: Service) -> Self {
        match self.service {
            Service::S3 | Service::S3At(_) => Self {
                service,
                ..self.clone()
            },
            _ => self.clone(),
        }
    }

    /// The bucket or container; `None` for a folder.
    pub fn bucket(&self) -> Option<&str> {
        self.bucket.as_deref()
    }

    /// The key prefix, or the path from the file system's root, without outer slashes.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `None` in a bucket.
    pub fn to_folder(&self) -> Option<PathBuf> {
        self.bucket
            .is_none()
            .then(|| PathBuf::from(self.to_string()))
    }

    pub fn join(&self, relative: &str) -> Self {
        Self {
            bucket: self.bucket.clone(),
            path: join_key(&self.path, relative.trim_matches('/')),
            service: self.service.clone(),
        }
    }

    /// The place with the same bucket, or file system, and another path.
    pub fn with_path(&self, path: &str) -> Self {
        Self {
            bucket: self.bucket.clone(),
            path: path.trim_matches('/').to_owned(),
            service: self.service.clone(),
        }
    }

    /// The path from here down to `inner`, by whole segments; empty if they are the same.
    pub fn relative<'a>(&self, inner: &'a Self) -> Option<&'a str> {
        if self.bucket != inner.bucket || self.service != inner.service {
            return None;
        }
        below(&self.path, &inner.path)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.relative(other).is_some() || other.relative(self).is_some()
    }
}

/// The rest of `path`, if it is `folder` or lies in it.
pub(crate) fn below<'p>(folder: &str, path: &'p str) -> Option<&'p str> {
    match path.strip_prefix(folder)? {
        rest if rest.is_empty() || folder.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// Joins two keys, either of which may be empty.
pub fn join_key(folder: &str, rest: &str) -> String {
    match (folder, rest) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{folder}/{rest}"),
    }
}

/// Whether a name read from a table's files stays inside the folder that it is joined to.
pub fn stays_inside(relative: &str) -> bool {
    !relative.contains('\0')
        && relative
            .split('/')
            .all(|part| !matches!(part, "" | "." | ".."))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.service).write_root(f, self.bucket().unwrap_or_default())?;
        match self.path.is_empty() && self.bucket.is_some() {
            true => Ok(()),
            false => write!(f, "/{}", self.path),
        }
    }
}

impl TryFrom<String> for Location {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str) -> String {
        Location::parse_in(text, Some("/home/a"))
            .unwrap()
            .to_string()
    }

    #[test]
    fn every_spelling_of_a_place_is_one_location() {
        for text in ["s3://b/x y/é", "s3a://b/x y/é/", "S3N://b/x y/é//"] {
            assert_eq!(spelled(text), "s3://b/x y/é");
        }
        for text in [
            "file:///home/a/x%20y",
            "file:/home/a/x y/",
            "./x y",
            "../a/x y//",
        ] {
            assert_eq!(spelled(text), "/home/a/x y");
        }
        assert_eq!(spelled("s3://b/"), "s3://b");
        for text in ["az://c@acct/t", "abfs://c@Acct.blob.core.windows.net/t/"] {
            assert_eq!(spelled(text), "abfss://c@acct.dfs.core.windows.net/t");
        }
        assert_eq!(spelled("S3+HTTPS://Host:443/b/t/"), "s3+https://host/b/t");
        assert_eq!(spelled("s3+http://[::1]:9000/b"), "s3+http://[::1]:9000/b");
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in [
            "",
            "s3://",
            "s3:/b",
            "s3://a b/c",
            "hdfs://b/t",
            "az://c/t",
            "az://c@acct.dfs.example.com/t",
            "s3+http://host",
            "s3+http://key:secret@host/b",
            "s3+ftp://host/b",
            "s3://b/../t",
            "file://h/t",
        ] {
            assert!(Location::parse_in(text, Some("/")).is_err(), "{text}");
        }
    }

    #[test]
    fn overlap_goes_by_whole_segments() {
        let lake = Location::s3("b", "lake");
        assert!(lake.overlaps(&Location::s3("b", "")));
        assert!(lake.overlaps(&Location::s3("b", "lake/t")));
        assert!(!lake.overlaps(&Location::s3("b", "lake2")));
        assert!(!lake.overlaps(&Location::s3("c", "lake")));
        for other in ["gs://b/lake", "s3+https://host/b/lake", "az://b@a/lake"] {
            assert!(!lake.overlaps(&Location::parse(other).unwrap()), "{other}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_parsed_location_reads_back(text in "(s3://|file://|s3a:/|/|gs://|az://a@|s3\\+http://)?[ab./% é:]{0,12}") {
            if let Ok(location) = Location::parse_in(&text, Some("/w")) {
                assert_eq!(Location::parse(&location.to_string()).unwrap(), location);
            }
        }
    }
}
