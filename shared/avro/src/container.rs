//! An Avro object container: a header with the writer's schema, then blocks of values.

use std::io::{BufRead, Read};
use std::rc::Rc;

use apache_avro::Codec;

use crate::Malformed;
use crate::decoder::Decoder;
use crate::schema::Schema;

/// Decodes the `count` values of one block.
pub(crate) trait BlockReader {
    fn read(
        &mut self,
        schema: &Schema,
        block: &mut impl BufRead,
        count: u64,
    ) -> Result<(), Malformed>;
}

pub(crate) struct Container<'i, R> {
    decoder: Decoder<'i, R>,
    pub schema: Rc<Schema>,
    /// `None` for blocks that are not compressed.
    codec: Option<Codec>,
    sync: [u8; 16],
}

impl<'i, R: BufRead> Container<'i, R> {
    pub fn open(input: &'i mut R) -> Result<Self, Malformed> {
        let mut decoder = Decoder::new(input);
        if &decoder.array::<4>()? != b"Obj\x01" {
            return Err(Malformed::new("it is neither Avro nor JSON"));
        }
        let (mut schema, mut codec) = (None, None);
        decoder.blocks(|decoder| {
            match decoder.bytes(|key| (key == b"avro.schema", key == b"avro.codec"))? {
                (true, _) => schema = Some(decoder.bytes(Schema::remembered)??),
                (_, true) => codec = decoder.text(codec_named)??,
                _ => decoder.bytes(|_| ())?,
            }
            Ok(())
        })?;
        Ok(Self {
            schema: schema.ok_or_else(|| Malformed::new("it has no Avro schema"))?,
            codec,
            sync: decoder.array()?,
            decoder,
        })
    }

    pub fn is_over(&mut self) -> Result<bool, Malformed> {
        Ok(self.decoder.input.fill_buf()?.is_empty())
    }

    pub fn read_block(
        &mut self,
        reader: &mut (impl BlockReader + ?Sized),
    ) -> Result<(), Malformed> {
        let (decoder, schema) = (&mut self.decoder, &self.schema);
        let (count, size) = (decoder.length()?, decoder.length()?);
        let unread = if let Some(codec) = self.codec {
            let mut block = decoder.take(size)?.to_vec();
            codec.decompress(&mut block).map_err(Malformed::new)?;
            let mut rest = block.as_slice();
            reader.read(schema, &mut rest, count)?;
            rest.len() as u64
        } else if let Some(mut block) = decoder.input.fill_buf()?.get(..size as usize) {
            // A slice is the quickest input.
            reader.read(schema, &mut block, count)?;
            let unread = block.len();
            decoder.input.consume(size as usize - unread);
            unread as u64
        } else {
            let mut block = (&mut *decoder.input).take(size);
            reader.read(schema, &mut block, count)?;
            block.limit()
        };
        if decoder.array::<16>()? != self.sync || unread > 0 {
            return Err(Malformed::new("an Avro block does not end where it should"));
        }
        Ok(())
    }
}

fn codec_named(name: &str) -> Result<Option<Codec>, Malformed> {
    let unknown = |_| Malformed(format!("its Avro codec `{name}` is not supported"));
    Ok(Some(name.parse().map_err(unknown)?).filter(|codec| *codec != Codec::Null))
}
