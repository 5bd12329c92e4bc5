//! Reading Google Cloud Storage through its JSON API. An object's generation serves as its ETag.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::SubsecRound;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use lakemirror_engine::store::{Abilities, Download, ListRequest, Page, StoreResult, Support};
use lakemirror_engine::{Location, Object, Problem, ReadStore, Result, StoreErrorKind, Time};
use object_store::client::{HttpClient, HttpRequestBody, HttpResponse};
use object_store::gcp::{GcpCredentialProvider, GoogleConfigKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::settings::Settings;
use crate::transport::{self, Call, Root, escape, query, root_cause};

const ENDPOINT: &str = "https://storage.googleapis.com";
const CREDENTIALS: &str =
    "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
const LISTED_FIELDS: &str = "items(name,size,generation,timeCreated),prefixes,nextPageToken";
/// A bucket that answered this recently is taken to exist.
const RECENTLY: Duration = Duration::from_secs(2);

pub(crate) struct Bucket {
    objects_url: String,
    http: HttpClient,
    credentials: GcpCredentialProvider,
    last_success: Mutex<Option<Instant>>,
}

pub(crate) struct GcsStore {
    bucket: Arc<Bucket>,
    root: Root,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    #[serde(default)]
    items: Vec<Item>,
    #[serde(default)]
    prefixes: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    name: String,
    size: String,
    generation: String,
    /// Of this generation. `updated` also moves when only its storage class changes.
    time_created: Time,
}

impl Bucket {
    pub fn open(root: &Location, settings: &Settings) -> Result<Self> {
        let unusable = |error| Problem::invalid(root, error, CREDENTIALS);
        let (name, http) = (root.bucket().unwrap_or_default(), transport::client());
        let builder = settings.gcs().with_bucket_name(name);
        let endpoint = builder.get_config_value(&GoogleConfigKey::BaseUrl);
        let endpoint = endpoint.as_deref().unwrap_or(ENDPOINT);
        Ok(Self {
            objects_url: format!("{}/storage/v1/b/{name}/o", endpoint.trim_end_matches('/')),
            http: http.map_err(unusable)?,
            credentials: builder.build().map_err(unusable)?.credentials().clone(),
            last_success: Mutex::default(),
        })
    }

    /// `None` for a 404, which does not say whether the object or the bucket is missing.
    async fn fetch(&self, call: &Call, rest_of_url: &str) -> StoreResult<Option<HttpResponse>> {
        let credential = self.credentials.get_credential().await.map_err(|error| {
            let detail = format!(
                "no Google credentials ({}). {CREDENTIALS}",
                root_cause(&error)
            );
            call.error(StoreErrorKind::Denied, detail)
        })?;
        let request = http::Request::get(format!("{}{rest_of_url}", self.objects_url))
            .header(AUTHORIZATION, format!("Bearer {}", credential.bearer));
        // Without this, an object that is stored compressed would be expanded on its way.
        let request = match rest_of_url.ends_with("?alt=media") {
            true => request.header(ACCEPT_ENCODING, "gzip"),
            false => request,
        };
        let request = request.body(HttpRequestBody::empty());
        let response = (call.send(&self.http, request.map_err(|it| call.other(it))?)).await?;
        match response.status() {
            status if status.is_success() => {
                *self.last_success() = Some(Instant::now());
                Ok(Some(response))
            }
            http::StatusCode::NOT_FOUND => Ok(None),
            status => {
                let body = call.bytes(response).await.unwrap_or_default();
                let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let message = json["error"]["message"].as_str().unwrap_or_default();
                let detail = format!("{status} {message}");
                Err(call.error(call.kind_of(status.as_u16()), detail.trim_end()))
            }
        }
    }

    fn last_success(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        (self.last_success.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    async fn list(&self, call: &Call, query: &str) -> StoreResult<Listed> {
        match self.fetch(call, &format!("?{query}")).await? {
            Some(response) => decode(call, response).await,
            None => Err(call.error(StoreErrorKind::MissingRoot, "the bucket does not exist")),
        }
    }
}

async fn decode<T: DeserializeOwned>(call: &Call, response: HttpResponse) -> StoreResult<T> {
    let json = serde_json::from_slice(&call.bytes(response).await?);
    json.map_err(|error| call.other(format!("the answer cannot be read: {error}")))
}

impl GcsStore {
    pub fn new(bucket: Arc<Bucket>, root: &Location) -> Self {
        let root = Root::new(root);
        Self { bucket, root }
    }

    fn object(&self, call: &Call, item: Item) -> StoreResult<Object> {
        Ok(Object {
            key: self.root.inner_key(&item.name, call)?,
            size: item.size.parse().map_err(|it| call.other(it))?,
            etag: item.generation,
            // A download's header has whole seconds.
            modified: item.time_created.trunc_subsecs(0),
        })
    }

    async fn fetch(&self, call: &Call, key: &str, form: &str) -> StoreResult<Option<HttpResponse>> {
        let key = self.root.full_key(key);
        let url = format!("/{}?alt={form}", escape(&key));
        let response = self.bucket.fetch(call, &url).await?;
        let exists = (*self.bucket.last_success()).is_some_and(|at| at.elapsed() < RECENTLY);
        if !exists {
            let one = query(&[("prefix", Some(&key)), ("maxResults", Some("1"))]);
            self.bucket.list(call, &one).await?;
        }
        Ok(response)
    }
}

#[async_trait]
impl ReadStore for GcsStore {
    fn location(&self) -> &Location {
        &self.root.location
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            ordered_listings: Support::Yes,
            ..Abilities::default()
        }
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let call = self.root.reading("list", &request.prefix);
        let after = request.start_after.as_deref();
        let query = query(&[
            ("prefix", Some(&self.root.full_key(&request.prefix))),
            ("delimiter", request.delimited.then_some("/")),
            (
                "startOffset",
                after.map(|it| self.root.full_key(it)).as_deref(),
            ),
            ("pageToken", request.token.as_deref()),
            ("maxResults", Some("1000")),
            ("fields", Some(LISTED_FIELDS)),
        ]);
        let listed = self.bucket.list(&call, &query).await?;
        let mut page = Page {
            next: listed.next_page_token.filter(|token| !token.is_empty()),
            ..Page::default()
        };
        for item in listed.items {
            page.objects.push(self.object(&call, item)?);
        }
        for folder in listed.prefixes {
            page.folders.push(self.root.inner_key(&folder, &call)?);
        }
        // The offset itself is listed too.
        page.objects.retain(|it| Some(it.key.as_str()) > after);
        page.folders.retain(|it| Some(it.as_str()) > after);
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        let call = self.root.reading("read", key);
        match self.fetch(&call, key, "json").await? {
            Some(response) => self.object(&call, decode(&call, response).await?).map(Some),
            None => Ok(None),
        }
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let call = self.root.reading("read", key);
        let Some(response) = self.fetch(&call, key, "media").await? else {
            return Ok(None);
        };
        let (size, modified) = call.size_and_time(&response)?;
        let object = Object {
            key: key.to_owned(),
            size,
            etag: call.required(&response, "x-goog-generation")?.to_owned(),
            modified,
        };
        let body = call.body(response);
        Ok(Some(Download { object, body }))
    }
}
