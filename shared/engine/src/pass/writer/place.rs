//! Writing objects of a mirror to another table, for a restore or a repair. The writer's source is
//! then the mirror.

use futures::{StreamExt, TryStreamExt, future};

use super::send::Late;
use super::{Halt, Writer};
use crate::format::past::{Content, Piece};
use crate::format::plan::Write;
use crate::problem::Problem;
use crate::storage::location::stays_inside;
use crate::storage::store::{Condition, Download, Object, Transfer};

impl Writer<'_> {
    pub(crate) async fn place(&self, piece: &Piece) -> Result<(), Halt> {
        self.check_inside(&piece.key)?;
        match &piece.content {
            Content::Copy(from) => self.fetch(from, &piece.key, Late::SameBytes).await?,
            Content::Start(from, length) => self.copy_start(from, *length, &piece.key).await?,
            Content::Bytes(bytes) => {
                let bytes = bytes.clone().into();
                self.put(&piece.key, bytes, &Condition::Always).await?;
            }
        }
        self.note_placed(piece);
        Ok(())
    }

    /// Puts `bytes` unless the key is taken. Returns whether it did.
    pub(crate) async fn create(&self, piece: &Piece, bytes: bytes::Bytes) -> Result<bool, Halt> {
        self.check_inside(&piece.key)?;
        match self.put(&piece.key, bytes, &Condition::Absent).await {
            Err(Halt::Conflict(_)) => return Ok(false),
            put => put?,
        };
        self.note_placed(piece);
        Ok(true)
    }

    fn note_placed(&self, piece: &Piece) {
        self.record(&Write::Copy(Transfer {
            key: piece.key.clone(),
            size: piece.size(),
            etag: None,
        }));
    }

    fn check_inside(&self, key: &str) -> Result<(), Problem> {
        match stays_inside(key) {
            true => Ok(()),
            false => Err(Problem::refused(
                self.reader().location(),
                format!("the name `{key}` escapes the table"),
                "Choose a commit that does not name it",
            )),
        }
    }

    async fn copy_start(&self, from: &Transfer, length: u64, to: &str) -> Result<(), Halt> {
        let missing = || Halt::Missing(vec![from.key.clone()]);
        let source = self.source.as_deref().ok_or_else(missing)?;
        let (origin, key) = (self.outer(&from.key), self.outer(to));
        let copy = || async {
            let download = source.get(&origin).await?;
            let Some(Download { object, body }) = download.filter(|it| it.object.size >= length)
            else {
                return Ok(false);
            };
            let mut left = length;
            let cut = body.map_ok(move |chunk| {
                let taken = left.min(chunk.len() as u64);
                left -= taken;
                chunk.slice(..taken as usize)
            });
            let start = Download {
                object: Object {
                    size: length,
                    ..object
                },
                body: cut
                    .try_filter(|chunk| future::ready(!chunk.is_empty()))
                    .boxed(),
            };
            self.mirror.upload(&key, start).await.map(|()| true)
        };
        match self.send(to, Late::SameBytes, copy).await? {
            true => Ok(()),
            false => Err(missing()),
        }
    }
}
