//! One page of Azure's own listing.

use lakemirror_engine::store::{ListRequest, Page, StoreResult};
use lakemirror_engine::{Object, StoreErrorKind};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::container::Request;
use super::{AzureStore, quoted};
use crate::transport::{Call, query};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(rename = "Blob", default)]
    blobs: Vec<Blob>,
    #[serde(rename = "BlobPrefix", default)]
    folders: Vec<Folder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    name: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: Name,
    properties: Properties,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Name {
    /// XML cannot carry every character that a name may hold.
    #[serde(rename = "@Encoded", default)]
    is_encoded: bool,
    #[serde(rename = "$text")]
    text: String,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "Last-Modified")]
    modified: String,
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(rename = "Etag")]
    etag: String,
    /// Only a hierarchical namespace has it.
    #[serde(rename = "ResourceType")]
    resource_type: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    /// A directory of Data Lake Storage, or the empty blob that Hadoop's drivers leave for one.
    hdi_isfolder: Option<String>,
}

impl AzureStore {
    /// `None` while there is no blob to tell by. Asking the account itself needs a key or a
    /// signature, which a caller with an identity lacks.
    pub(super) async fn is_hierarchical(&self) -> StoreResult<Option<bool>> {
        let (known, root) = (&self.container.is_hierarchical, self.root.full_key(""));
        for prefix in [Some(root.as_str()).filter(|it| !it.is_empty()), None] {
            if known.get().is_some() {
                break;
            }
            let query = query(&[("prefix", prefix), ("maxresults", Some("1"))]);
            match self.listed(&self.root.reading("list", ""), &query).await {
                Ok(listed) => {
                    if let Some(blob) = listed.blobs.blobs.first() {
                        known.get_or_init(|| blob.properties.resource_type.is_some());
                    }
                }
                // The caller's rights may end at the root.
                Err(error) if error.kind == StoreErrorKind::Denied => {}
                Err(error) => return Err(error),
            }
        }
        Ok(known.get().copied())
    }

    async fn listed(&self, call: &Call, query: &str) -> StoreResult<Listed> {
        let list = Request {
            query: &format!("restype=container&comp=list&{query}"),
            ..Request::default()
        };
        let response = self.container.send(call, list).await?;
        let xml = call.bytes(response.ok_or_else(|| call.other("there is no listing"))?);
        quick_xml::de::from_reader(&xml.await?[..])
            .map_err(|error| call.other(format!("the listing cannot be read: {error}")))
    }

    pub(super) async fn page(&self, request: &ListRequest) -> StoreResult<Page> {
        let call = self.root.reading("list", &request.prefix);
        let after = request.start_after.as_deref();
        let start = after.filter(|it| request.token.is_none() && it.starts_with(&request.prefix));
        let query = query(&[
            (
                "prefix",
                Some(self.root.full_key(&request.prefix).as_str()).filter(|it| !it.is_empty()),
            ),
            ("delimiter", request.delimited.then_some("/")),
            (
                "startFrom",
                start.map(|it| self.root.full_key(it)).as_deref(),
            ),
            ("marker", request.token.as_deref()),
            ("maxresults", Some("1000")),
            ("include", Some("metadata")),
        ]);
        let listed = self.listed(&call, &query).await?;

        let key = |name: Name| match name.is_encoded {
            true => {
                (self.root).inner_key(&percent_decode_str(&name.text).decode_utf8_lossy(), &call)
            }
            false => self.root.inner_key(&name.text, &call),
        };
        let mut page = Page {
            next: listed.next_marker.filter(|token| !token.is_empty()),
            ..Page::default()
        };
        for blob in listed.blobs.blobs {
            if blob.metadata.and_then(|it| it.hdi_isfolder).as_deref() != Some("true") {
                page.objects.push(Object {
                    key: key(blob.name)?,
                    size: blob.properties.size,
                    etag: quoted(&blob.properties.etag),
                    modified: call.time(&blob.properties.modified)?,
                });
            }
        }
        for folder in listed.blobs.folders {
            page.folders.push(key(folder.name)?);
        }
        // The start itself is listed too.
        page.objects.retain(|it| Some(it.key.as_str()) > after);
        page.folders.retain(|it| Some(it.as_str()) > after);
        Ok(page)
    }
}
