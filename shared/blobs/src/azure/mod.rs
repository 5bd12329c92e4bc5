//! Stores on Azure Blob Storage, through its blob endpoint.

mod container;
mod listing;
mod walk;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use lakemirror_engine::store::{Abilities, Download, ListRequest, Page, StoreResult};
use lakemirror_engine::{Location, Object, ReadStore};

use crate::transport::{Root, header};
pub(crate) use container::Container;
use container::Request;

pub(crate) struct AzureStore {
    container: Arc<Container>,
    root: Root,
}

impl AzureStore {
    pub fn new(container: Arc<Container>, root: &Location) -> Self {
        let root = Root::new(root);
        Self { container, root }
    }

    async fn fetch(&self, method: Method, key: &str) -> StoreResult<Option<Download>> {
        let (call, blob) = (self.root.reading("read", key), self.root.full_key(key));
        let request = Request {
            method,
            blob: Some(&blob),
            ..Request::default()
        };
        let response = self.container.send(&call, request).await?;
        let is_file = |it: &_| header(it, "x-ms-meta-hdi_isfolder") != Some("true");
        let Some(response) = response.filter(is_file) else {
            return Ok(None);
        };
        let (size, modified) = call.size_and_time(&response)?;
        let object = Object {
            key: key.to_owned(),
            size,
            etag: quoted(call.required(&response, "etag")?),
            modified,
        };
        let body = call.body(response);
        Ok(Some(Download { object, body }))
    }
}

/// Headers quote an ETag, and listings do not.
fn quoted(etag: &str) -> String {
    format!("\"{}\"", etag.trim_matches('"'))
}

#[async_trait]
impl ReadStore for AzureStore {
    fn location(&self) -> &Location {
        &self.root.location
    }

    fn abilities(&self) -> Abilities {
        Abilities::OBJECT_STORE
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        match self.is_hierarchical().await? {
            Some(false) => self.page(request).await,
            _ => walk::page(request, |request| async move { self.page(&request).await }).await,
        }
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        Ok(self.fetch(Method::HEAD, key).await?.map(|it| it.object))
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.fetch(Method::GET, key).await
    }
}
