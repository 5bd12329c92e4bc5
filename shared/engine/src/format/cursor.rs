//! What a format remembers from one plan to the next.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The fields of a checkpoint that a format owns, and those that this release does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(Map<String, Value>);

impl Cursor {
    /// `None` if the field is absent or malformed: neither is progress.
    pub fn get<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        T::deserialize(self.0.get(field)?).ok()
    }

    /// Sets a field, or removes it if the value serialises as null.
    pub fn set(&mut self, field: &str, value: impl Serialize) {
        match serde_json::to_value(value) {
            Ok(value) if !value.is_null() => self.0.insert(field.to_owned(), value),
            _ => self.0.remove(field),
        };
    }

    pub fn remove(&mut self, field: &str) {
        self.0.remove(field);
    }
}
