//! A writer's schema, reduced to what decoding needs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use crate::Malformed;

/// A table's files repeat a few schemas, one for each action and release.
const REMEMBERED_SCHEMAS: usize = 8;
const REMEMBERED_SCHEMA_LIMIT: usize = 64 << 10;

/// Types by index, the root first. Named types may refer to themselves.
pub struct Schema {
    pub(crate) types: Vec<Type>,
}

pub(crate) enum Type {
    Null,
    Flag,
    Integer,
    Float,
    Double,
    Text,
    Bytes,
    Fixed(u64),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<(String, usize)>),
}

impl Schema {
    pub fn parse(json: &[u8]) -> Result<Self, Malformed> {
        let invalid = || Malformed::new("its Avro schema is not valid");
        let json: Value = serde_json::from_slice(json).map_err(|_| invalid())?;
        let mut schema = Self { types: Vec::new() };
        schema
            .add(&json, "", &mut BTreeMap::new())
            .ok_or_else(invalid)?;
        Ok(schema)
    }

    /// As [`Schema::parse`], for a schema that the next file is likely to repeat: parsing it
    /// costs several times as much as decoding an ordinary commit.
    pub fn remembered(json: &[u8]) -> Result<Rc<Self>, Malformed> {
        thread_local! {
            static RECENT: RefCell<Vec<(Vec<u8>, Rc<Schema>)>> = RefCell::default();
        }
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, schema)) = recent.iter().find(|(known, _)| known == json) {
                return Ok(schema.clone());
            }
            let schema = Rc::new(Self::parse(json)?);
            if json.len() <= REMEMBERED_SCHEMA_LIMIT {
                recent.insert(0, (json.to_vec(), schema.clone()));
                recent.truncate(REMEMBERED_SCHEMAS);
            }
            Ok(schema)
        })
    }

    fn add(
        &mut self,
        json: &Value,
        space: &str,
        named: &mut BTreeMap<String, usize>,
    ) -> Option<usize> {
        let qualify = |space: &str, name: &str| match name.contains('.') {
            true => name.to_owned(),
            false => format!("{space}.{name}"),
        };
        let kind = json.as_str().or_else(|| json["type"].as_str());
        // Paimon calls its root type `record`, so only a string can be a reference to that name.
        let reference = kind.filter(|kind| json.is_string() || *kind != "record");
        if let Some(index) = reference.and_then(|name| named.get(&qualify(space, name))) {
            return Some(*index);
        }
        let index = self.types.len();
        self.types.push(Type::Null);
        let name = json["name"].as_str();
        let name = name.map(|name| qualify(json["namespace"].as_str().unwrap_or(space), name));
        let space = name
            .as_ref()
            .and_then(|name| Some(name.rsplit_once('.')?.0))
            .unwrap_or(space);
        named.extend(name.clone().map(|name| (name, index)));
        self.types[index] = match kind {
            Some("null") => Type::Null,
            Some("boolean") => Type::Flag,
            Some("int" | "long") => Type::Integer,
            Some("float") => Type::Float,
            Some("double") => Type::Double,
            Some("string") => Type::Text,
            Some("bytes") => Type::Bytes,
            Some("fixed") => Type::Fixed(json["size"].as_u64()?),
            Some("enum") => Type::Enum(serde_json::from_value(json["symbols"].clone()).ok()?),
            Some("array") => Type::Array(self.add(&json["items"], space, named)?),
            Some("map") => Type::Map(self.add(&json["values"], space, named)?),
            Some("record") => {
                let fields = json["fields"].as_array()?.iter().map(|field| {
                    Some((
                        field["name"].as_str()?.to_owned(),
                        self.add(&field["type"], space, named)?,
                    ))
                });
                Type::Record(fields.collect::<Option<_>>()?)
            }
            Some(_) => return None,
            None => {
                let branches = json
                    .as_array()?
                    .iter()
                    .map(|branch| self.add(branch, space, named));
                Type::Union(branches.collect::<Option<_>>()?)
            }
        };
        Some(index)
    }
}
