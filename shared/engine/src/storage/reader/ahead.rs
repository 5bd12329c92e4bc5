//! Making reads before they are needed, beside others, to save a round trip.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::Reader;
use crate::storage::location::Location;
use crate::storage::store::{Download, ListRequest, Object, Page, ReadStore, StoreResult};

/// Two readers of one table. An answer that `early` got is given once to the same request of
/// `reader`, whose caller must be content with an answer of that age.
///
/// A failed read leaves nothing behind, so `reader` makes it again and reports the error.
pub struct ReadAhead {
    pub early: Reader,
    pub reader: Reader,
    answers: Shared,
}

impl ReadAhead {
    /// A larger object is not kept.
    pub const LARGEST: u64 = 1 << 20;

    pub fn new(table: &Reader) -> Self {
        let answers = Shared::default();
        let over = |store| Reader {
            store,
            folder: table.folder.clone(),
        };
        Self {
            early: over(Arc::new(Keeping(table.store.clone(), answers.clone()))),
            reader: over(Arc::new(Spending(table.store.clone(), answers.clone()))),
            answers,
        }
    }

    /// Drops the answers that were not asked for yet.
    pub fn forget(&self) {
        *self.answers.lock() = Answers::default();
    }
}

#[derive(Default)]
struct Answers {
    pages: Vec<(ListRequest, Page)>,
    heads: BTreeMap<String, Option<Object>>,
    objects: BTreeMap<String, Option<(Object, Bytes)>>,
}

impl Answers {
    fn take_page(&mut self, request: &ListRequest) -> Option<Page> {
        let place = self.pages.iter().position(|(asked, _)| asked == request)?;
        Some(self.pages.swap_remove(place).1)
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Answers>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Answers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn download((object, bytes): (Object, Bytes)) -> Download {
    let body = futures::stream::iter([Ok(bytes)]).boxed();
    Download { object, body }
}

struct Keeping(Arc<dyn ReadStore>, Shared);

#[async_trait]
impl ReadStore for Keeping {
    fn location(&self) -> &Location {
        self.0.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let page = self.0.list(request).await?;
        let mut answers = self.1.lock();
        answers.take_page(request);
        answers.pages.push((request.clone(), page.clone()));
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        let object = self.0.head(key).await?;
        self.1.lock().heads.insert(key.to_owned(), object.clone());
        Ok(object)
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let whole = match self.0.get(key).await? {
            Some(large) if large.object.size > ReadAhead::LARGEST => return Ok(Some(large)),
            Some(Download { object, body }) => {
                let chunks: Vec<Bytes> = body.try_collect().await?;
                Some((object, chunks.concat().into()))
            }
            None => None,
        };
        self.1.lock().objects.insert(key.to_owned(), whole.clone());
        Ok(whole.map(download))
    }
}

struct Spending(Arc<dyn ReadStore>, Shared);

#[async_trait]
impl ReadStore for Spending {
    fn location(&self) -> &Location {
        self.0.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let kept = self.1.lock().take_page(request);
        match kept {
            Some(page) => Ok(page),
            None => self.0.list(request).await,
        }
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        let kept = self.1.lock().heads.remove(key);
        match kept {
            Some(object) => Ok(object),
            None => self.0.head(key).await,
        }
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let kept = self.1.lock().objects.remove(key);
        match kept {
            Some(whole) => Ok(whole.map(download)),
            None => self.0.get(key).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::SystemClock;
    use crate::memory::MemoryStorage;

    /// What a listing, a HEAD and a read say of the size of `t/key`.
    async fn sizes(table: &Reader) -> [u64; 3] {
        [
            table.objects("").await.unwrap()[0].size,
            table.head("key").await.unwrap().unwrap().size,
            table
                .read("key", u64::MAX)
                .await
                .unwrap()
                .unwrap()
                .bytes
                .len() as u64,
        ]
    }

    #[tokio::test]
    async fn an_early_answer_serves_once_unless_it_is_forgotten_or_large() {
        let (storage, root) = (
            MemoryStorage::new(Arc::new(SystemClock)),
            Location::s3("b", ""),
        );
        let write = |size: u64| storage.insert(&root, "t/key", vec![0; size as usize]);
        let ahead = ReadAhead::new(&Reader::new(storage.open(&root)).at("t"));

        write(1);
        sizes(&ahead.early).await;
        write(2);
        assert_eq!(sizes(&ahead.reader).await, [1; 3]);
        assert_eq!(sizes(&ahead.reader).await, [2; 3]);

        sizes(&ahead.early).await;
        ahead.forget();
        write(ReadAhead::LARGEST + 1);
        assert_eq!(sizes(&ahead.reader).await, [ReadAhead::LARGEST + 1; 3]);

        sizes(&ahead.early).await;
        write(3);
        assert_eq!(sizes(&ahead.reader).await[2], 3);
    }
}
