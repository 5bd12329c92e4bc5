//! Listing in byte order where the server has another.
//!
//! With a hierarchical namespace Azure sorts `/` before every other character, so `a/f` comes before
//! `a-1/f`, and a listing that starts at a key can miss files. Each folder is therefore read whole,
//! and sorted here.

use lakemirror_engine::Object;
use lakemirror_engine::store::{ListRequest, Page, StoreResult};

/// A page ends before the first folder after this many objects.
const PAGE: usize = 1000;

enum Entry {
    Object(Object),
    Folder(String),
}

impl Entry {
    fn key(&self) -> &str {
        match self {
            Self::Object(object) => &object.key,
            Self::Folder(folder) => folder,
        }
    }
}

/// `list` gives the server's own pages, and is asked only for delimited ones. The token of a page
/// is its last key.
pub(super) async fn page<F>(
    request: &ListRequest,
    list: impl Fn(ListRequest) -> F,
) -> StoreResult<Page>
where
    F: Future<Output = StoreResult<Page>>,
{
    let after = request.token.as_deref().or(request.start_after.as_deref());
    let mut page = Page::default();
    let mut waiting = last_first(&request.prefix, &list).await?;
    while let Some(entry) = waiting.pop() {
        let is_ahead = Some(entry.key()) > after;
        match entry {
            Entry::Object(object) => page.objects.extend(is_ahead.then_some(object)),
            Entry::Folder(folder) if request.delimited => {
                page.folders.extend(is_ahead.then_some(folder));
            }
            Entry::Folder(_) if page.objects.len() >= PAGE => {
                page.next = page.objects.last().map(|object| object.key.clone());
                break;
            }
            Entry::Folder(folder)
                if is_ahead || after.is_some_and(|it| it.starts_with(&folder)) =>
            {
                waiting.extend(last_first(&folder, &list).await?);
            }
            Entry::Folder(_) => {}
        }
    }
    Ok(page)
}

async fn last_first<F>(prefix: &str, list: &impl Fn(ListRequest) -> F) -> StoreResult<Vec<Entry>>
where
    F: Future<Output = StoreResult<Page>>,
{
    let (mut request, mut entries) = (ListRequest::delimited(prefix), Vec::new());
    loop {
        let page = list(request.clone()).await?;
        entries.extend(page.objects.into_iter().map(Entry::Object));
        entries.extend(page.folders.into_iter().map(Entry::Folder));
        request.token = page.next;
        if request.token.is_none() {
            entries.sort_by(|a, b| b.key().cmp(a.key()));
            // Azure may name a folder on two pages.
            entries.dedup_by(|a, b| a.key() == b.key());
            return Ok(entries);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lakemirror_engine::memory::MemoryStorage;
    use lakemirror_engine::{Location, Storage, SystemClock};

    use super::*;

    #[tokio::test]
    async fn a_server_that_lists_backwards_is_read_in_byte_order_from_any_key() {
        let storage = MemoryStorage::new(Arc::new(SystemClock)).with_page_size(7);
        let (root, mut keys) = (
            Location::s3("b", ""),
            vec!["a.x".to_owned(), "a0".to_owned()],
        );
        for folder in ["a", "a-1", "a b/c", "a/b", "a/b-1", "é"] {
            keys.extend((0..400).map(|n| format!("{folder}/{n}")));
        }
        keys.iter().for_each(|key| storage.insert(&root, key, ""));
        keys.sort();
        let store = &storage.source(&root).unwrap();
        let backwards = |request: ListRequest| async move {
            assert!(request.delimited && request.start_after.is_none());
            let mut page = store.list(&request).await?;
            page.objects.reverse();
            page.folders.reverse();
            Ok(page)
        };
        for start in [0, 1, 400, 799, 800, 801, 1500, keys.len()] {
            let mut request = ListRequest::recursive("");
            request.start_after = keys[..start].last().cloned();
            let mut listed = Vec::new();
            loop {
                let page = page(&request, backwards).await.unwrap();
                assert!(page.objects.len() < PAGE + 402);
                listed.extend(page.objects.into_iter().map(|it| it.key));
                request.token = page.next;
                if request.token.is_none() {
                    break;
                }
            }
            assert!(listed == keys[start..], "from {start}");
        }
        let top = page(&ListRequest::delimited("a").after("a b/"), backwards).await;
        assert_eq!(top.unwrap().folders, ["a-1/", "a/"]);
    }
}
