//! Avro's binary encoding, decoded by the writer's schema without building values.

use std::io::BufRead;

use crate::Malformed;
use crate::container::{BlockReader, Container};
use crate::decoder::Decoder;
use crate::leaves::{ITEM, Leaf, Trail, Visit};
use crate::schema::{Schema, Type};

/// Walks a container of at least one block: a header alone counts as cut short.
pub(crate) fn walk(input: &mut impl BufRead, visit: &mut Visit<'_>) -> Result<(), Malformed> {
    let mut container = Container::open(input)?;
    loop {
        container.read_block(visit)?;
        if container.is_over()? {
            return Ok(());
        }
    }
}

impl BlockReader for Visit<'_> {
    fn read(
        &mut self,
        schema: &Schema,
        block: &mut impl BufRead,
        count: u64,
    ) -> Result<(), Malformed> {
        schema.walk(block, count, self)
    }
}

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
