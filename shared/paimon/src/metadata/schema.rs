use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, damaged};

/// One version of a table's columns and options.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    fields: Vec<Field>,
    pub partition_keys: Vec<String>,
    pub primary_keys: Vec<String>,
    options: BTreeMap<String, Value>,
    pub time_millis: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
struct Field {
    name: String,
    /// SQL text for a simple type, an object for a nested one.
    r#type: Value,
}

impl Schema {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        serde_json::from_slice(bytes).map_err(damaged)
    }

    /// The SQL type of a column that is not nested.
    pub fn type_of(&self, column: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|field| field.name == column)?
            .r#type
            .as_str()
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name)?.as_str()
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    /// Whether an option has this value, in any case of letters.
    pub fn option_is(&self, name: &str, value: &str) -> bool {
        match self.options.get(name) {
            Some(Value::String(text)) => text.trim().eq_ignore_ascii_case(value),
            // pypaimon stores an option as it was given, which may be a bare boolean.
            Some(Value::Bool(flag)) => value.parse() == Ok(*flag),
            _ => false,
        }
    }

    pub fn is_on(&self, option: &str) -> bool {
        self.option_is(option, "true")
    }
}
