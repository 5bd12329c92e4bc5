//! A source as it would be after a repair, so that one loss cannot hide another from a dry run.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;

use crate::storage::location::Location;
use crate::storage::store::{Download, ListRequest, Object, Page, ReadStore, StoreResult};

#[derive(Clone)]
pub(super) struct Mended {
    pub source: Arc<dyn ReadStore>,
    pub mirror: Arc<dyn ReadStore>,
    /// The mirror's copy of each key that is to be put back.
    pub copies: BTreeMap<String, Object>,
}

fn named(key: &str, copy: &Object) -> Object {
    Object {
        key: key.to_owned(),
        ..copy.clone()
    }
}

#[async_trait]
impl ReadStore for Mended {
    fn location(&self) -> &Location {
        self.source.location()
    }

    /// A token holds the source's own, and the last name before its page.
    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let resumed = request.token.as_deref().map(serde_json::from_str);
        let (token, after): (Option<String>, Option<String>) = match resumed {
            Some(Ok(resumed)) => resumed,
            _ => (None, request.start_after.clone()),
        };
        let own = ListRequest {
            token,
            ..request.clone()
        };
        let mut page = self.source.list(&own).await?;
        let last_key = page.objects.last().map(|it| &it.key);
        let last = last_key
            .max(page.folders.last())
            .max(after.as_ref())
            .cloned();
        let prefix = request.prefix.as_str();
        let copies = (self.copies).range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        for (key, copy) in copies.take_while(|(key, _)| key.starts_with(prefix)) {
            let slash = key[prefix.len()..].find('/').filter(|_| request.delimited);
            let name = slash.map_or(key.as_str(), |at| &key[..=prefix.len() + at]);
            let is_on_page = after.as_deref() < Some(name)
                && (page.next.is_none() || Some(name) <= last.as_deref());
            match slash {
                _ if !is_on_page => {}
                Some(_) => page.folders.push(name.to_owned()),
                None => page.objects.push(named(key, copy)),
            }
        }
        page.objects.sort_by(|a, b| a.key.cmp(&b.key));
        page.objects.dedup_by(|a, b| a.key == b.key);
        page.folders.sort();
        page.folders.dedup();
        page.next = (page.next).map(|next| serde_json::json!([next, last]).to_string());
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        match self.copies.get(key) {
            Some(copy) => Ok(Some(named(key, copy))),
            None => self.source.head(key).await,
        }
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let Some(copy) = self.copies.get(key) else {
            return self.source.get(key).await;
        };
        Ok(self.mirror.get(&copy.key).await?.map(|download| Download {
            object: named(key, &download.object),
            ..download
        }))
    }
}
