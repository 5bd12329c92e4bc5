//! A list that may not fit in memory.

use std::fs::File;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::problem::{Problem, Result};

const IN_MEMORY: usize = 4 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Where an item lies in its spool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot(u64);

/// Items are only added. All but the last few megabytes lie in a temporary file.
pub struct Spool<T> {
    file: Option<File>,
    in_file: u64,
    /// Each item is its length and its JSON.
    tail: Vec<u8>,
    /// Decoders add items where they cannot fail, so it is reported by the next read.
    failure: Option<Problem>,
    items: PhantomData<fn() -> T>,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self {
            file: None,
            in_file: 0,
            tail: Vec::new(),
            failure: None,
            items: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&mut self, item: &T) -> Spot {
        let spot = self.end();
        if let Err(error) = self.append(item) {
            self.failure = Some(failure(&error));
        }
        spot
    }

    pub fn get(&self, spot: Spot) -> Result<T> {
        Ok(self.read(spot)?.0)
    }

    /// In the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = Result<T>> + Send {
        self.spots().map(|read| Ok(read?.1))
    }

    pub(crate) fn spots(&self) -> impl Iterator<Item = Result<(Spot, T)>> + Send {
        let mut next = Some(Spot(0));
        std::iter::from_fn(move || {
            let spot = next
                .take()
                .filter(|it| *it < self.end() || self.failure.is_some())?;
            Some(self.read(spot).map(|(item, after)| {
                next = Some(after);
                (spot, item)
            }))
        })
    }

    fn end(&self) -> Spot {
        Spot(self.in_file + self.tail.len() as u64)
    }

    fn append(&mut self, item: &T) -> io::Result<()> {
        let json = serde_json::to_vec(item)?;
        let length = u32::try_from(json.len()).map_err(io::Error::other)?;
        self.tail.extend(length.to_le_bytes());
        self.tail.extend(json);
        if self.tail.len() >= IN_MEMORY {
            let tail = std::mem::take(&mut self.tail);
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&tail)?;
            self.in_file += tail.len() as u64;
        }
        Ok(())
    }

    /// The item, and the spot after it.
    fn read(&self, Spot(at): Spot) -> Result<(T, Spot)> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let read = || {
            let mut length = [0; LENGTH_BYTES];
            self.fill(&mut length, at)?;
            let mut json = vec![0; u32::from_le_bytes(length) as usize];
            let start = at + LENGTH_BYTES as u64;
            self.fill(&mut json, start)?;
            Ok((
                serde_json::from_slice(&json)?,
                Spot(start + json.len() as u64),
            ))
        };
        read().map_err(|error| failure(&error))
    }

    fn fill(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        match &self.file {
            Some(file) if at < self.in_file => file.read_exact_at(buffer, at),
            _ => {
                let rest = self.tail.get((at - self.in_file) as usize..);
                io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
            }
        }
    }
}

fn failure(error: &io::Error) -> Problem {
    Problem::invalid(
        "the temporary folder",
        format!("it cannot hold a list of the table's files ({error})"),
        "Make room there, or name another in TMPDIR",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_read_back_from_the_file_and_from_memory() {
        let items: Vec<String> = (0..50).map(|n| n.to_string().repeat(100_000)).collect();
        let mut spool = Spool::default();
        let spots: Vec<Spot> = items.iter().map(|item| spool.push(item)).collect();
        assert!(spool.file.is_some() && !spool.tail.is_empty());
        assert!(spool.iter().collect::<Result<Vec<_>>>().unwrap() == items);
        assert!(spool.get(spots[7]).unwrap() == items[7]);
    }
}
