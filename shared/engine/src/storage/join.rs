//! Joining the listings of a source and its mirror by key, in bounded memory.

use std::cmp::Ordering;

use crate::problem::Result;
use crate::storage::pages::Pages;
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::store::Object;

/// A key, as source and mirror have it. At least one of them does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub key: String,
    pub source: Option<Object>,
    pub mirror: Option<Object>,
}

/// Two listings joined in key order, holding some pages of each. `.lakemirror/` is left out.
pub struct Pairs {
    source: Pages,
    mirror: Pages,
    skipped: Vec<String>,
    /// The last key that was given out.
    after: Option<String>,
    is_read_to_the_end: bool,
}

/// All pairs with a key in `(after, end]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub after: Option<String>,
    /// `None` for the last range, which may be empty.
    pub end: Option<String>,
    pub pairs: Vec<Pair>,
}

impl KeyRange {
    pub fn spans(&self, key: &str) -> bool {
        self.after.as_deref().is_none_or(|after| after < key)
            && self.end.as_deref().is_none_or(|end| key <= end)
    }

    pub fn get(&self, key: &str) -> Option<&Pair> {
        let found = (self.pairs).binary_search_by(|pair| pair.key.as_str().cmp(key));
        self.pairs.get(found.ok()?)
    }
}

impl Pairs {
    pub fn new(source: Option<&Reader>, mirror: &Reader, prefix: &str) -> Self {
        Self {
            source: Pages::new(source, prefix),
            mirror: Pages::new(Some(mirror), prefix),
            skipped: vec![reserved::FOLDER.to_owned()],
            after: None,
            is_read_to_the_end: false,
        }
    }

    /// Lets it list ahead past the end of a range, as the next one will be asked for too.
    pub fn until_the_end(mut self) -> Self {
        self.is_read_to_the_end = true;
        self
    }

    /// Starts after `key`, such as the end of a range that an earlier plan dealt with.
    pub fn after(mut self, key: Option<&str>) -> Self {
        self.after = key.map(str::to_owned);
        self.source.start_after(key);
        self.mirror.start_after(key);
        self
    }

    /// Leaves out `folders`, each with its trailing slash, and does not page through them.
    pub fn skipping(mut self, folders: &[&str]) -> Self {
        (self.skipped).extend(folders.iter().map(|folder| (*folder).to_owned()));
        self
    }

    pub async fn next(&mut self) -> Result<Option<Pair>> {
        self.next_of(usize::MAX).await
    }

    /// `wanted` is about how many more the caller will ask for.
    async fn next_of(&mut self, wanted: usize) -> Result<Option<Pair>> {
        let skipped = &self.skipped;
        let wanted = if self.is_read_to_the_end {
            usize::MAX
        } else {
            wanted
        };
        let (source, mirror) = futures::try_join!(
            self.source.fill(skipped, wanted),
            self.mirror.fill(skipped, wanted)
        )?;
        let (order, key) = match (source.front(), mirror.front()) {
            (None, None) => return Ok(None),
            (Some(only), None) => (Ordering::Less, &only.key),
            (None, Some(only)) => (Ordering::Greater, &only.key),
            (Some(left), Some(right)) => (left.key.cmp(&right.key), (&left.key).min(&right.key)),
        };
        self.after = Some(key.clone());
        Ok(Some(Pair {
            key: key.clone(),
            source: source.pop_front_if(|_| order.is_le()),
            mirror: mirror.pop_front_if(|_| order.is_ge()),
        }))
    }

    /// The next `keys` pairs, or all that are left.
    pub async fn range(&mut self, keys: usize) -> Result<KeyRange> {
        let mut range = KeyRange {
            after: self.after.clone(),
            ..KeyRange::default()
        };
        while let Some(pair) = self.next_of(keys.saturating_sub(range.pairs.len())).await? {
            range.pairs.push(pair);
            if range.pairs.len() >= keys && !(self.source.is_over() && self.mirror.is_over()) {
                range.end.clone_from(&self.after);
                break;
            }
        }
        Ok(range)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use async_trait::async_trait;
    use proptest::prelude::*;

    use super::*;
    use crate::memory::MemoryStorage;
    use crate::storage::store::{Download, ListRequest, Page, StoreResult};
    use crate::{Location, ReadStore, Storage, SystemClock};

    /// Answers each new listing with an empty page first, and counts its pages.
    struct Halting(Arc<dyn ReadStore>, Arc<AtomicUsize>);

    #[async_trait]
    impl ReadStore for Halting {
        fn location(&self) -> &Location {
            self.0.location()
        }

        async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
            self.1.fetch_add(1, Ordering::Relaxed);
            if request.token.is_some() {
                return self.0.list(request).await;
            }
            Ok(Page {
                next: Some(request.start_after.clone().unwrap_or_default()),
                ..Page::default()
            })
        }

        async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
            self.0.head(key).await
        }

        async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
            self.0.get(key).await
        }
    }

    fn table(keys: &BTreeSet<String>, page_size: usize) -> (Reader, Arc<AtomicUsize>) {
        let storage = MemoryStorage::new(Arc::new(SystemClock)).with_page_size(page_size);
        let (root, pages) = (Location::s3("b", ""), Arc::<AtomicUsize>::default());
        (keys.iter()).for_each(|key| storage.insert(&root.join("t"), key, ""));
        let store = Arc::new(Halting(storage.open(&root), pages.clone()));
        (Reader::new(store).at("t"), pages)
    }

    fn keys() -> impl Strategy<Value = BTreeSet<String>> {
        prop::collection::btree_set("(m/|m0|\\.lakemirror/|p/|)[a0~é]{1,2}|m0", 0..30)
    }

    /// Lists two keys backwards; with `true`, on a page each.
    struct Unordered(Arc<dyn ReadStore>, bool);

    #[async_trait]
    impl ReadStore for Unordered {
        fn location(&self) -> &Location {
            self.0.location()
        }

        async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
            let mut page = self.0.list(&ListRequest::recursive("")).await?;
            page.objects.reverse();
            if let (true, token) = (self.1, &request.token) {
                page.objects.remove(usize::from(token.is_none()));
                page.next = token.is_none().then(String::new);
            }
            Ok(page)
        }

        async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
            self.0.head(key).await
        }

        async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
            self.0.get(key).await
        }
    }

    #[tokio::test]
    async fn a_listing_out_of_order_is_refused_within_a_page_and_between_two() {
        let (storage, root) = (
            MemoryStorage::new(Arc::new(SystemClock)),
            Location::s3("b", ""),
        );
        storage.insert(&root, "a", "");
        storage.insert(&root, "b", "");
        for in_two_pages in [false, true] {
            let store = Unordered(storage.source(&root).unwrap(), in_two_pages);
            let mut pairs = Pairs::new(None, &Reader::new(Arc::new(store)), "");
            let problem = pairs.range(10).await.unwrap_err();
            assert!(problem.cause.contains("byte order"), "{problem}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn resumed_ranges_give_each_key_once(
            source in keys(), mirror in keys(), page_size in 1..6usize, limit in 1..9usize
        ) {
            let readers = (table(&source, page_size).0, table(&mirror, page_size).0);
            let (mut found, mut after) = (Vec::new(), None::<String>);
            loop {
                let pairs = Pairs::new(Some(&readers.0), &readers.1, "");
                let mut pairs = pairs.after(after.as_deref()).skipping(&["m/"]);
                let range = futures::executor::block_on(pairs.range(limit)).unwrap();
                assert!(range.pairs.len() <= limit);
                for pair in &range.pairs {
                    assert!(range.spans(&pair.key) && range.get(&pair.key) == Some(pair));
                    found.push((pair.key.clone(), pair.source.is_some(), pair.mirror.is_some()));
                }
                after = range.end;
                if after.is_none() {
                    break;
                }
            }
            let wanted = source.union(&mirror).filter(|key| !key.starts_with(['.']) && !key.starts_with("m/"));
            let wanted = wanted.map(|key| (key.clone(), source.contains(key), mirror.contains(key)));
            assert_eq!(found, wanted.collect::<Vec<_>>());
        }
    }

    #[tokio::test]
    async fn a_skipped_folder_costs_one_page() {
        let keys = (0..100).map(|n| format!("m/{n}")).chain(["z".to_owned()]);
        let (mirror, pages) = table(&keys.collect(), 2);
        let mut pairs = Pairs::new(None, &mirror, "").skipping(&["m/"]);
        assert_eq!(pairs.range(10).await.unwrap().pairs.len(), 1);
        // Two listings, each after its empty page.
        assert_eq!(pages.load(Ordering::Relaxed), 4);
    }
}
