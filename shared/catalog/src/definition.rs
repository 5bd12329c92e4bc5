//! A database, table or partition as Glue takes it back, and the mark on those that lakemirror made.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use lakemirror_engine::promotion::CatalogTerms;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::places::{Relocation, canonical};

/// What Glue adds to a definition. Every other field is sent back, as an update replaces them all.
const ADDED_BY_GLUE: [&str; 13] = [
    "CatalogId",
    "CreateTime",
    "CreatedBy",
    "CreationTime",
    "DatabaseName",
    "IcebergTableMetadata",
    "IsMaterializedView",
    "IsMultiDialectView",
    "IsRegisteredWithLakeFormation",
    "Status",
    "TableName",
    "UpdateTime",
    "VersionId",
];
/// They are copied, but are worth no write.
const USE_TIMES: [&str; 2] = ["LastAccessTime", "LastAnalyzedTime"];
/// A link to another catalog's database or table has one of these.
const LINKS: [&str; 4] = [
    "FederatedDatabase",
    "FederatedTable",
    "TargetDatabase",
    "TargetTable",
];
/// Where engines look for an entry's files, in the order in which they trust them. The last may
/// be a placeholder.
const LOCATIONS: [&str; 3] = [
    "/Parameters/paimon_location",
    "/StorageDescriptor/SerdeInfo/Parameters/path",
    "/StorageDescriptor/Location",
];
const ORIGIN: &str = "lakemirror.origin";
const REPLICA: &str = "lakemirror.replica";

/// A table's entry in a catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub database: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

/// Says that lakemirror made an entry, and keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    /// The catalog and database that it was copied from.
    pub origin: String,
    /// A table's replica, or for a database the mirror's root.
    pub replica: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "Map<String, Value>")]
pub(crate) struct Definition {
    #[serde(flatten)]
    fields: Map<String, Value>,
    /// Of a table. An update fails if the table has another by then.
    #[serde(skip)]
    pub version: Option<Value>,
}

impl From<Map<String, Value>> for Definition {
    fn from(mut fields: Map<String, Value>) -> Self {
        let version = fields.remove("VersionId");
        fields.retain(|name, value| !value.is_null() && !ADDED_BY_GLUE.contains(&name.as_str()));
        Self { fields, version }
    }
}

impl Definition {
    fn at(&self, pointer: &str) -> Option<&Value> {
        let mut names = pointer.split('/').skip(1);
        let first = self.fields.get(names.next()?)?;
        names.try_fold(first, |value, name| value.get(name))
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn name(&self) -> &str {
        self.text("/Name").unwrap_or_default()
    }

    pub fn rename(&mut self, name: &str) {
        self.fields.insert("Name".to_owned(), name.into());
    }

    pub fn is_link(&self) -> bool {
        LINKS.iter().any(|name| self.fields.contains_key(*name))
    }

    /// The places that a table's entry names as its root, each in its canonical spelling.
    pub fn roots(&self) -> impl Iterator<Item = String> {
        LOCATIONS
            .iter()
            .filter_map(|it| self.text(it))
            .map(canonical)
    }

    /// A partition's own folder. Its SerDe's `path` is the table's.
    pub fn folder(&self) -> Option<&str> {
        self.text(LOCATIONS[0]).or(self.text(LOCATIONS[2]))
    }

    pub fn values(&self) -> Vec<String> {
        let values = self.fields.get("Values").and_then(Value::as_array);
        let texts = values.into_iter().flatten().filter_map(Value::as_str);
        texts.map(str::to_owned).collect()
    }

    /// The names and types of a table's partition keys.
    pub fn partition_keys(&self) -> Vec<(&Value, &Value)> {
        let keys = self.fields.get("PartitionKeys").and_then(Value::as_array);
        let keys = keys.into_iter().flatten();
        keys.map(|key| (&key["Name"], &key["Type"])).collect()
    }

    pub fn has_partition_folders(&self, terms: &CatalogTerms) -> bool {
        let parameter = terms.virtual_partitions_parameter;
        parameter.is_none_or(|name| self.parameter(name).is_none())
    }

    /// Equal for two definitions only if neither need replace the other.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for field in &self.fields {
            if !USE_TIMES.contains(&field.0.as_str()) {
                field.hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// Returns whether it held a location to move.
    pub fn relocate(&mut self, relocation: &Relocation) -> bool {
        relocation.apply(&mut self.fields)
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.fields.get("Parameters")?.get(name)?.as_str()
    }

    fn set_parameter(&mut self, name: &str, value: &str) {
        let parameters = self
            .fields
            .entry("Parameters")
            .or_insert_with(|| Map::new().into());
        if let Some(parameters) = parameters.as_object_mut() {
            parameters.insert(name.to_owned(), value.into());
        }
    }

    fn remove_parameter(&mut self, name: &str) {
        if let Some(Value::Object(parameters)) = self.fields.get_mut("Parameters") {
            parameters.remove(name);
        }
    }

    /// Takes out of a table's entry what is true only of the table that it named before.
    pub fn meet(&mut self, terms: &CatalogTerms) {
        for name in terms.stale_parameters {
            self.remove_parameter(name);
        }
        for (name, value) in terms.overrides {
            if self.parameter(name).is_some() {
                self.set_parameter(name, value);
            }
        }
    }

    /// Engines delete a managed table's files when it is dropped.
    pub fn make_external(&mut self) {
        (self.fields).insert("TableType".to_owned(), "EXTERNAL_TABLE".into());
        self.set_parameter("EXTERNAL", "TRUE");
    }

    pub fn mark(&self) -> Option<Mark> {
        Some(Mark {
            origin: self.parameter(ORIGIN)?.to_owned(),
            replica: self.parameter(REPLICA)?.to_owned(),
        })
    }

    pub fn set_mark(&mut self, mark: &Mark) {
        self.set_parameter(ORIGIN, &mark.origin);
        self.set_parameter(REPLICA, &mark.replica);
    }

    /// Returns whether it had one.
    pub fn remove_mark(&mut self) -> bool {
        let had_one = self.mark().is_some();
        self.remove_parameter(ORIGIN);
        self.remove_parameter(REPLICA);
        had_one
    }
}
