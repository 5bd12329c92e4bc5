//! Whole records, one at a time, for containers of many small ones.

use std::io::BufRead;

use crate::Malformed;
use crate::container::{BlockReader, Container};
use crate::decoder::Decoder;
use crate::leaves::DEEPEST;
use crate::schema::{Schema, Type};

/// Converts each record of a container, holding one block at a time.
pub fn read_records<T>(
    mut bytes: &[u8],
    convert: impl Fn(&Record) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let mut container = Container::open(&mut bytes)?;
    if container.schema.has_free_values() {
        return Err(Malformed::new("its Avro schema has values without bytes"));
    }
    let mut converter = Converter {
        convert,
        converted: Vec::new(),
    };
    while !container.is_over()? {
        container.read_block(&mut converter)?;
    }
    Ok(converter.converted)
}

struct Converter<F, T> {
    convert: F,
    converted: Vec<T>,
}

impl<T, F: Fn(&Record) -> Result<T, Malformed>> BlockReader for Converter<F, T> {
    fn read(
        &mut self,
        schema: &Schema,
        block: &mut impl BufRead,
        count: u64,
    ) -> Result<(), Malformed> {
        let mut decoder = Decoder::new(block);
        for _ in 0..count {
            match schema.build(0, &mut decoder, "a record", 0)? {
                Value::Record(record) => self.converted.push((self.convert)(&record)?),
                _ => return Err(Malformed::new("it holds something other than records")),
            }
        }
        Ok(())
    }
}

impl Schema {
    /// Whether a record or a collection can hold a value that takes no bytes. Without those, each
    /// value that is built is paid for with a byte of input.
    fn has_free_values(&self) -> bool {
        let is_null = |index: &usize| matches!(self.types[*index], Type::Null);
        self.types.iter().any(|of| match of {
            Type::Record(fields) => fields.is_empty() || fields.iter().any(|(_, of)| is_null(of)),
            Type::Array(item) => is_null(item),
            Type::Fixed(size) => *size == 0,
            _ => false,
        })
    }

    fn build(
        &self,
        of: usize,
        decoder: &mut Decoder<'_, impl BufRead>,
        field: &str,
        depth: usize,
    ) -> Result<Value<'_>, Malformed> {
        if depth > DEEPEST {
            return Err(Malformed::new("it is nested too deeply"));
        }
        Ok(match &self.types[of] {
            Type::Null => Value::Null,
            Type::Integer => Value::Integer(decoder.long()?),
            Type::Text | Type::Bytes => Value::Bytes(decoder.bytes(<[u8]>::to_vec)?),
            Type::Enum(symbols) => Value::Bytes(decoder.choose(symbols)?.clone().into()),
            Type::Flag => Value::Bytes(decoder.array::<1>()?.into()),
            Type::Float => Value::Bytes(decoder.array::<4>()?.into()),
            Type::Double => Value::Bytes(decoder.array::<8>()?.into()),
            Type::Fixed(size) => Value::Bytes(decoder.take(*size)?.into()),
            Type::Union(branches) => {
                let index = decoder.long()?;
                let branch = usize::try_from(index).ok().and_then(|it| branches.get(it));
                let stray = || Malformed(format!("{field} has the union index {index}"));
                self.build(*branch.ok_or_else(stray)?, decoder, field, depth + 1)?
            }
            of @ (Type::Array(item) | Type::Map(item)) => {
                let mut items = Vec::new();
                while let count @ 1.. = decoder.block_count()? {
                    let remaining = decoder.input.fill_buf()?.len();
                    if count > remaining as u64 {
                        return Err(Malformed(format!(
                            "it declares {count} items where {remaining} bytes remain"
                        )));
                    }
                    for _ in 0..count {
                        if matches!(of, Type::Map(_)) {
                            decoder.bytes(|_key| ())?;
                        }
                        items.push(self.build(*item, decoder, field, depth + 1)?);
                    }
                }
                Value::Items(items)
            }
            Type::Record(fields) => {
                let mut values = Vec::with_capacity(fields.len());
                for (name, of) in fields {
                    values.push((name.as_str(), self.build(*of, decoder, name, depth + 1)?));
                }
                Value::Record(Record(values))
            }
        })
    }
}

pub enum Value<'s> {
    Null,
    Integer(i64),
    /// Binary data or text; also a flag or a float, as it is encoded.
    Bytes(Vec<u8>),
    /// The items of an array, or the values of a map.
    Items(Vec<Value<'s>>),
    Record(Record<'s>),
}

pub struct Record<'s>(Vec<(&'s str, Value<'s>)>);

impl Record<'_> {
    /// `None` for a null, and for a field that the file's writer did not know yet.
    pub fn optional<'v, T: FromValue<'v>>(&'v self, name: &str) -> Result<Option<T>, Malformed> {
        match self.0.iter().find(|(field, _)| *field == name) {
            None | Some((_, Value::Null)) => Ok(None),
            Some((_, value)) => T::from_value(value)
                .map(Some)
                .ok_or_else(|| Malformed(format!("{name} has a value of the wrong type"))),
        }
    }

    pub fn get<'v, T: FromValue<'v>>(&'v self, name: &str) -> Result<T, Malformed> {
        self.optional(name)?
            .ok_or_else(|| Malformed(format!("a record lacks {name}")))
    }
}

/// A type that a field can be read as.
pub trait FromValue<'v>: Sized {
    fn from_value(value: &'v Value<'v>) -> Option<Self>;
}

macro_rules! integers_from_value {
    ($($integer:ty),*) => {$(
        impl FromValue<'_> for $integer {
            fn from_value(value: &Value) -> Option<Self> {
                let Value::Integer(integer) = *value else { return None };
                integer.try_into().ok()
            }
        }
    )*};
}
integers_from_value!(i8, i32, i64, u64);

impl<'v> FromValue<'v> for &'v [u8] {
    fn from_value(value: &'v Value<'v>) -> Option<Self> {
        let Value::Bytes(bytes) = value else {
            return None;
        };
        Some(bytes)
    }
}

impl<'v> FromValue<'v> for String {
    fn from_value(value: &'v Value<'v>) -> Option<Self> {
        Self::from_utf8(<&[u8]>::from_value(value)?.to_vec()).ok()
    }
}

impl<'v> FromValue<'v> for &'v Record<'v> {
    fn from_value(value: &'v Value<'v>) -> Option<Self> {
        let Value::Record(record) = value else {
            return None;
        };
        Some(record)
    }
}

impl<'v, T: FromValue<'v>> FromValue<'v> for Option<T> {
    fn from_value(value: &'v Value<'v>) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

impl<'v, T: FromValue<'v>> FromValue<'v> for Vec<T> {
    fn from_value(value: &'v Value<'v>) -> Option<Self> {
        let Value::Items(items) = value else {
            return None;
        };
        items.iter().map(T::from_value).collect()
    }
}
