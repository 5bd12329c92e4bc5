//! Avro's numbers, strings and blocks, with bounds on what a few bytes can declare.

use std::io::BufRead;

use crate::Malformed;

/// For one string, or one compressed block.
const VALUE_LIMIT: u64 = 64 << 20;
/// Values that take no bytes, such as nulls, must not let a few bytes run for ever.
const FREE_VALUES: u32 = 10_000;

pub(crate) struct Decoder<'i, R> {
    pub input: &'i mut R,
    buffer: Vec<u8>,
    free_values: u32,
}

impl<'i, R: BufRead> Decoder<'i, R> {
    pub fn new(input: &'i mut R) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            free_values: FREE_VALUES,
        }
    }

    pub fn spend(&mut self) -> Result<(), Malformed> {
        let left = self.free_values.checked_sub(1);
        self.free_values =
            left.ok_or_else(|| Malformed::new("it counts more values than it holds"))?;
        Ok(())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.free_values = FREE_VALUES;
        Ok(bytes)
    }

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Malformed> {
        let byte = self.input.fill_buf()?.first().copied();
        let byte = byte.ok_or_else(|| Malformed::new("it is cut short"))?;
        self.input.consume(1);
        self.free_values = FREE_VALUES;
        Ok(byte)
    }

    /// Most numbers are union indexes and short lengths, of one byte.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let zigzag = match self.byte()? {
            only @ ..0x80 => only.into(),
            first => self.long_from(first)?,
        };
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn long_from(&mut self, first: u8) -> Result<u64, Malformed> {
        let mut zigzag = u64::from(first & 0x7F);
        for shift in (7..64).step_by(7) {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(zigzag);
            }
        }
        Err(Malformed::new("an Avro number is too long"))
    }

    pub fn length(&mut self) -> Result<u64, Malformed> {
        self.long()?
            .try_into()
            .map_err(|_| Malformed::new("an Avro length is negative"))
    }

    #[inline(always)]
    pub fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Malformed> {
        let choice = usize::try_from(self.long()?)
            .ok()
            .and_then(|index| choices.get(index));
        choice.ok_or_else(|| Malformed::new("an Avro union or enum index is out of range"))
    }

    /// Lends `read` a string's bytes, from the input's own buffer if they all lie in it.
    pub fn bytes<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T, Malformed> {
        let length = self.length()?;
        let there = self.input.fill_buf()?;
        match there.get(..length as usize) {
            Some(bytes) if length <= VALUE_LIMIT => {
                let (value, length) = (read(bytes), bytes.len());
                self.input.consume(length);
                Ok(value)
            }
            _ => self.take(length).map(read),
        }
    }

    pub fn text<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<T, Malformed> {
        // The lossy conversion is several times slower, even on valid text.
        self.bytes(|bytes| match str::from_utf8(bytes) {
            Ok(text) => read(text),
            Err(_) => read(&String::from_utf8_lossy(bytes)),
        })
    }

    /// Grows with what is really there, never with the declared length.
    pub fn take(&mut self, length: u64) -> Result<&[u8], Malformed> {
        if length > VALUE_LIMIT {
            return Err(Malformed(format!(
                "one value has {length} bytes, over the limit of {VALUE_LIMIT}"
            )));
        }
        self.buffer.clear();
        while let missing @ 1.. = length as usize - self.buffer.len() {
            let there = self.input.fill_buf()?;
            let taken = there.len().min(missing);
            if taken == 0 {
                return Err(Malformed::new("it is cut short"));
            }
            self.buffer.extend_from_slice(&there[..taken]);
            self.input.consume(taken);
        }
        Ok(&self.buffer)
    }

    /// How many items the next block of an array or a map has; none ends it.
    #[inline(always)]
    pub fn block_count(&mut self) -> Result<u64, Malformed> {
        let count = self.long()?;
        if count < 0 {
            let _size_in_bytes = self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    pub fn blocks(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        while let count @ 1.. = self.block_count()? {
            (0..count).try_for_each(|_| item(self))?;
        }
        Ok(())
    }
}
