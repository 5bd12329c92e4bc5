use std::fmt;
use std::io::Read;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::Malformed;
use crate::leaves::{ITEM, Leaf, Trail, Visit};

pub(crate) fn walk(input: impl Read, visit: &mut Visit<'_>) -> Result<(), Malformed> {
    let mut json = serde_json::Deserializer::from_reader(input);
    let walked = json.deserialize_map(&mut Trail::new(visit));
    walked.map_err(|error| Malformed(format!("it is neither Avro nor valid JSON: {error}")))
}

impl<'de> DeserializeSeed<'de> for &mut Trail<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Trail<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<(), E> {
        self.emit(Leaf::Flag(flag));
        Ok(())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.emit(Leaf::Integer(number));
        Ok(())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_i64(number.try_into().unwrap_or(i64::MAX))
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.emit(Leaf::Float(number));
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.emit(Leaf::Text(text));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.enter(ITEM).map_err(Error::custom)?;
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.leave();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            entries.next_value_seed(&mut self.under(&key).map_err(Error::custom)?)?;
        }
        self.emit(Leaf::End);
        Ok(())
    }
}
