//! Which catalog a subscription's entries are copied from, and which to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::problem::{Problem, Result};

const ACCOUNT_DIGITS: usize = 12;

/// An AWS Glue Data Catalog: `glue://REGION`, or `glue://REGION/ACCOUNT` for another account's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CatalogLocation {
    region: String,
    account: Option<String>,
}

impl CatalogLocation {
    pub fn region(&self) -> &str {
        &self.region
    }

    /// `None` for the caller's own.
    pub fn account(&self) -> Option<&str> {
        self.account.as_deref()
    }

    /// An account that is left out may be any.
    fn may_be(&self, other: &Self) -> bool {
        let accounts = self.account().zip(other.account());
        self.region == other.region && accounts.is_none_or(|(own, other)| own == other)
    }
}

impl FromStr for CatalogLocation {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let invalid =
            |cause: &str, remedy: &str| Problem::invalid(format!("`{text}`"), cause, remedy);
        let spelling = "Give glue://REGION or glue://REGION/ACCOUNT, such as glue://eu-west-1";
        let Some(rest) = text.strip_prefix("glue://") else {
            let remedy = format!(
                "{spelling}; for a Hive metastore, run the statements that `lakemirror promote` prints"
            );
            return Err(invalid("it is no Glue catalog", &remedy));
        };
        let (region, account) = match rest.trim_end_matches('/').split_once('/') {
            Some((region, account)) => (region, Some(account)),
            None => (rest.trim_end_matches('/'), None),
        };
        // The region becomes part of a host's name.
        let is_word =
            |it: &str| !it.is_empty() && it.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9'));
        if !region.contains('-') || !region.split('-').all(is_word) {
            return Err(invalid("it names no region", spelling));
        }
        let is_account =
            |it: &str| it.len() == ACCOUNT_DIGITS && it.bytes().all(|c| c.is_ascii_digit());
        if !account.is_none_or(is_account) {
            return Err(invalid("an account has twelve digits", spelling));
        }
        Ok(Self {
            region: region.to_owned(),
            account: account.map(str::to_owned),
        })
    }
}

impl fmt::Display for CatalogLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "glue://{}", self.region)?;
        self.account.iter().try_for_each(|it| write!(f, "/{it}"))
    }
}

impl TryFrom<String> for CatalogLocation {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<CatalogLocation> for String {
    fn from(location: CatalogLocation) -> Self {
        location.to_string()
    }
}

/// The source's catalog, and the standby catalog in which the replicas are registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalogs {
    pub from: CatalogLocation,
    pub to: CatalogLocation,
    /// Put around a database's name in the standby catalog.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub database_prefix: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub database_suffix: String,
}

impl Catalogs {
    pub fn validate(&self) -> Result<()> {
        let affixes = [&self.database_prefix, &self.database_suffix];
        let is_allowed = |c: u8| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if let Some(affix) = affixes.iter().find(|it| !it.bytes().all(is_allowed)) {
            return Err(Problem::invalid(
                format!("`{affix}`"),
                "it cannot be part of a database's name",
                "Use lower-case letters, digits and underscores",
            ));
        }
        if self.from.may_be(&self.to) && affixes.iter().all(|it| it.is_empty()) {
            return Err(Problem::refused(
                &self.to,
                "it may be the source's catalog, where the replicas' names are taken",
                "Give a database prefix or suffix, another region, or both catalogs' accounts",
            ));
        }
        Ok(())
    }

    /// What a database of the source's catalog is called in the standby catalog.
    pub fn standby_name(&self, database: &str) -> String {
        format!("{}{database}{}", self.database_prefix, self.database_suffix)
    }

    /// The reverse of [`Catalogs::standby_name`].
    pub fn original_name<'d>(&self, database: &'d str) -> Option<&'d str> {
        let rest = database.strip_prefix(&self.database_prefix)?;
        rest.strip_suffix(&self.database_suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_reads_back_and_other_spellings_are_refused() {
        for text in ["glue://eu-west-1", "glue://us-gov-west-1/111111111111"] {
            assert_eq!(text.parse::<CatalogLocation>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "eu-west-1",
            "glue://",
            "glue://sales",
            "glue://eu-west-1.example",
            "glue://eu-west-1/sales",
            "thrift://metastore:9083",
        ] {
            assert!(text.parse::<CatalogLocation>().is_err(), "{text}");
        }
    }

    #[test]
    fn one_catalog_on_both_sides_needs_other_names() {
        let is_valid = |from: &str, to: &str, suffix: &str| {
            let catalogs = Catalogs {
                from: format!("glue://{from}").parse().unwrap(),
                to: format!("glue://{to}").parse().unwrap(),
                database_prefix: String::new(),
                database_suffix: suffix.to_owned(),
            };
            catalogs.validate().is_ok()
        };
        assert!(is_valid("a-1", "b-1", ""));
        assert!(is_valid("a-1", "a-1", "_dr"));
        assert!(is_valid("a-1/111111111111", "a-1/222222222222", ""));
        assert!(!is_valid("a-1", "a-1", ""));
        assert!(!is_valid("a-1", "a-1/222222222222", ""));
        assert!(!is_valid("a-1", "b-1", "-DR"));
    }
}
