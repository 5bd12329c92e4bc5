//! Avro's binary encoding, decoded by the writer's schema without building values.

mod decoder;
mod schema;

use std::io::{BufRead, Read};
use std::str::FromStr;

use self::decoder::Decoder;
use self::schema::Type;
use super::{ITEM, Leaf, Trail, Visit};
use crate::Malformed;
pub use schema::Schema;

impl Schema {
    /// Walks `count` values that follow one another.
    pub fn walk(
        &self,
        input: &mut impl BufRead,
        count: u64,
        visit: &mut Visit<'_>,
    ) -> Result<(), Malformed> {
        let (mut decoder, mut trail) = (Decoder::new(input), Trail::new(visit));
        (0..count).try_for_each(|_| self.value(&self.types[0], &mut decoder, &mut trail))
    }

    /// Inlined, so that a record's plain fields cost no call.
    #[inline(always)]
    fn value<'t>(
        &'t self,
        of: &'t Type,
        decoder: &mut Decoder<'_, impl BufRead>,
        trail: &mut Trail<'t, '_>,
    ) -> Result<(), Malformed> {
        decoder.spend()?;
        match of {
            Type::Null => {}
            Type::Integer => trail.emit(Leaf::Integer(decoder.long()?)),
            Type::Text => decoder.text(|text| trail.emit(Leaf::Text(text)))?,
            other => self.other_value(other, decoder, trail)?,
        }
        Ok(())
    }

    fn other_value<'t>(
        &'t self,
        of: &'t Type,
        decoder: &mut Decoder<'_, impl BufRead>,
        trail: &mut Trail<'t, '_>,
    ) -> Result<(), Malformed> {
        match of {
            Type::Null | Type::Integer | Type::Text => self.value(of, decoder, trail)?,
            Type::Flag => trail.emit(Leaf::Flag(decoder.array::<1>()? != [0])),
            Type::Float => trail.emit(Leaf::Float(f32::from_le_bytes(decoder.array()?).into())),
            Type::Double => trail.emit(Leaf::Float(f64::from_le_bytes(decoder.array()?))),
            Type::Bytes => decoder.bytes(|_| ())?,
            Type::Fixed(size) => drop(decoder.take(*size)?),
            Type::Enum(symbols) => trail.emit(Leaf::Text(decoder.choose::<String>(symbols)?)),
            Type::Union(branches) => {
                self.value(&self.types[*decoder.choose(branches)?], decoder, trail)?
            }
            Type::Array(items) => {
                trail.enter(ITEM)?;
                decoder.blocks(|decoder| self.value(&self.types[*items], decoder, trail))?;
                trail.leave();
            }
            Type::Map(values) => {
                let mut key = String::new();
                decoder.blocks(|decoder| {
                    decoder.text(|text| text.clone_into(&mut key))?;
                    self.value(&self.types[*values], decoder, &mut trail.under(&key)?)
                })?;
                trail.emit(Leaf::End);
            }
            Type::Record(fields) => {
                for (name, field) in fields {
                    let field = match &self.types[*field] {
                        Type::Union(branches) => &self.types[*decoder.choose(branches)?],
                        field => field,
                    };
                    trail.enter(name)?;
                    self.value(field, decoder, trail)?;
                    trail.leave();
                }
                trail.emit(Leaf::End);
            }
        }
        Ok(())
    }
}

pub(super) fn walk_container(
    input: &mut impl BufRead,
    visit: &mut Visit<'_>,
) -> Result<(), Malformed> {
    let mut decoder = Decoder::new(input);
    if &decoder.array::<4>()? != b"Obj\x01" {
        return Err(Malformed::new("it is neither Avro nor JSON"));
    }
    let (mut schema, mut codec) = (None, None);
    decoder.blocks(|decoder| {
        match decoder.bytes(|key| (key == b"avro.schema", key == b"avro.codec"))? {
            (true, _) => schema = Some(decoder.bytes(Schema::remembered)??),
            (_, true) => codec = decoder.text(|name| (name != "null").then(|| name.to_owned()))?,
            _ => decoder.bytes(|_| ())?,
        }
        Ok(())
    })?;
    let schema = schema.ok_or_else(|| Malformed::new("it has no Avro schema"))?;
    let sync = decoder.array::<16>()?;
    loop {
        let (count, size) = (decoder.length()?, decoder.length()?);
        if let Some(codec) = &codec {
            let unknown = |_| Malformed(format!("its Avro codec `{codec}` is not supported"));
            let mut block = decoder.take(size)?.to_vec();
            let codec = apache_avro::Codec::from_str(codec).map_err(unknown)?;
            codec.decompress(&mut block).map_err(Malformed::new)?;
            schema.walk(&mut block.as_slice(), count, visit)?;
        } else if let Some(mut block) = decoder.input.fill_buf()?.get(..size as usize) {
            // A slice is the quickest input.
            let whole = block.len();
            schema.walk(&mut block, count, visit)?;
            let used = whole - block.len();
            decoder.input.consume(used);
        } else {
            schema.walk(&mut (&mut *decoder.input).take(size), count, visit)?;
        }
        if decoder.array::<16>()? != sync {
            return Err(Malformed::new("an Avro block does not end where it should"));
        }
        if decoder.input.fill_buf()?.is_empty() {
            return Ok(());
        }
    }
}
