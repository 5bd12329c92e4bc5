//! Signed requests to one container, and what its refusals mean.

use std::sync::OnceLock;

use bytes::Bytes;
use http::Method;
use http::header::CONTENT_LENGTH;
use lakemirror_engine::location::Service;
use lakemirror_engine::store::StoreResult;
use lakemirror_engine::{Location, Problem, Result, StoreErrorKind};
use object_store::azure::{AzureAuthorizer, AzureConfigKey, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpResponse};

use crate::settings::Settings;
use crate::transport::{self, Call, escape, header, root_cause};

const CREDENTIALS: &str = "Set AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or a service principal's variables, or AZURE_USE_AZURE_CLI=true after `az login`";

pub(crate) struct Container {
    account: String,
    url: String,
    http: HttpClient,
    credentials: AzureCredentialProvider,
    /// Whether the account is Data Lake Storage Gen2, once a listing has shown it.
    pub(super) is_hierarchical: OnceLock<bool>,
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub method: Method,
    /// `None` for the container itself.
    pub blob: Option<&'a str>,
    pub query: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Bytes,
}

impl Container {
    pub fn open(root: &Location, settings: &Settings) -> Result<Self> {
        let (Service::Azure(account), Some(name)) = (root.service(), root.bucket()) else {
            let remedy = "Give az://container@account/prefix";
            return Err(Problem::invalid(root, "it is not on Azure", remedy));
        };
        let builder = settings.azure();
        let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint);
        // Two accounts behind one endpoint would be one place under two names.
        if endpoint.is_some() && settings.azure_account().as_deref() != Some(account.name()) {
            let cause = "the environment sets an Azure endpoint, and not for this account";
            let remedy = "Name this account in AZURE_STORAGE_ACCOUNT_NAME, or unset the endpoint";
            return Err(Problem::invalid(root, cause, remedy));
        }
        let endpoint = endpoint.unwrap_or_else(|| account.blob_endpoint());
        let unusable = |error| Problem::invalid(root, error, CREDENTIALS);
        let http = transport::client().map_err(unusable)?;
        let store = (builder
            .with_account(account.name())
            .with_container_name(name))
        .build();
        Ok(Self {
            account: account.name().to_owned(),
            url: format!("{}/{name}", endpoint.trim_end_matches('/')),
            http,
            credentials: store.map_err(unusable)?.credentials().clone(),
            is_hierarchical: OnceLock::new(),
        })
    }

    /// `None` if the blob does not exist.
    pub(super) async fn send(
        &self,
        call: &Call,
        request: Request<'_>,
    ) -> StoreResult<Option<HttpResponse>> {
        let mut url = self.url.clone();
        for segment in request.blob.iter().flat_map(|name| name.split('/')) {
            // Either would name another blob: URLs resolve dots, and Azure takes `\` for `/`.
            if matches!(segment, "." | "..") || segment.contains('\\') {
                return Err(call.other("Azure has no name with a backslash, `/./` or `/../`"));
            }
            url = format!("{url}/{}", escape(segment));
        }
        if !request.query.is_empty() {
            url = format!("{url}?{}", request.query);
        }
        let mut http = http::Request::builder().method(request.method).uri(url);
        for (name, value) in request.headers {
            http = http.header(*name, *value);
        }
        let http = http.header(CONTENT_LENGTH, request.body.len());
        let mut http = (http.body(request.body.into())).map_err(|it| call.other(it))?;

        let credential = self.credentials.get_credential().await.map_err(|error| {
            let detail = format!(
                "no Azure credentials ({}). {CREDENTIALS}",
                root_cause(&error)
            );
            call.error(StoreErrorKind::Denied, detail)
        })?;
        let signed = AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut http);
        signed.map_err(|it| call.other(it))?;

        let response = call.send(&self.http, http).await?;
        let (status, code) = (response.status(), header(&response, "x-ms-error-code"));
        let kind = match code.unwrap_or_default() {
            _ if status.is_success() => return Ok(Some(response)),
            "BlobNotFound" => return Ok(None),
            "ContainerNotFound" | "ContainerBeingDeleted" => StoreErrorKind::MissingRoot,
            "BlobAlreadyExists" => StoreErrorKind::ConditionFailed,
            "BlobArchived" | "BlobBeingRehydrated" => StoreErrorKind::Archived,
            // Another client's lease is a 412 too, and no condition of ours.
            "LeaseIdMissing" => StoreErrorKind::Other,
            // Azure does not say whether such a write has landed.
            "OperationTimedOut" => call.unanswered,
            _ => call.kind_of(status.as_u16()),
        };
        let detail = format!("{} {}", status.as_u16(), code.unwrap_or_default());
        Err(call.error(kind, detail.trim_end()))
    }
}
