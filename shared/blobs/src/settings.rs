//! Each cloud's environment variables, handed to the library that finds credentials.

use std::collections::BTreeMap;

use object_store::RetryConfig;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;

/// What the Azure CLI reads and the library does not: a variable, its field in a connection
/// string, and the library's name for it.
const AZURE_CLI: [(&str, &str, AzureConfigKey); 4] = [
    (
        "AZURE_STORAGE_ACCOUNT",
        "AccountName",
        AzureConfigKey::AccountName,
    ),
    ("AZURE_STORAGE_KEY", "AccountKey", AzureConfigKey::AccessKey),
    (
        "AZURE_STORAGE_SAS_TOKEN",
        "SharedAccessSignature",
        AzureConfigKey::SasKey,
    ),
    (
        "AZURE_STORAGE_SERVICE_ENDPOINT",
        "BlobEndpoint",
        AzureConfigKey::Endpoint,
    ),
];

pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn from_env() -> Self {
        let text = |it: std::ffi::OsString| it.into_string().ok();
        Self::new(std::env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))))
    }

    pub fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        Self(variables.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn parsed<K: std::str::FromStr>(&self, prefix: &str) -> impl Iterator<Item = (K, &str)> {
        let ours = self
            .0
            .iter()
            .filter(move |(name, _)| name.starts_with(prefix));
        ours.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.as_str())))
    }

    pub fn azure(&self) -> MicrosoftAzureBuilder {
        let fields = self
            .get("AZURE_STORAGE_CONNECTION_STRING")
            .unwrap_or_default();
        let field = |name| {
            let mut pairs = fields.split(';').filter_map(|it| it.split_once('='));
            pairs.find_map(|(key, value)| (key == name).then_some(value))
        };
        let of_cli = (AZURE_CLI.into_iter())
            .filter_map(|(variable, name, key)| Some((key, self.get(variable).or(field(name))?)));
        let all = (of_cli.chain(self.parsed("IDENTITY_ENDPOINT"))).chain(self.parsed("AZURE_"));
        let builder = MicrosoftAzureBuilder::new().with_retry(token_retries());
        all.fold(builder, |builder, (key, value)| {
            builder.with_config(key, value)
        })
    }

    pub fn azure_account(&self) -> Option<String> {
        self.azure().get_config_value(&AzureConfigKey::AccountName)
    }

    pub fn gcs(&self) -> GoogleCloudStorageBuilder {
        let mut builder = GoogleCloudStorageBuilder::new().with_retry(token_retries());
        // As in Google's own clients, an emulator gets no real credentials.
        if let Some(host) = self.get("STORAGE_EMULATOR_HOST") {
            let scheme = if host.contains("://") { "" } else { "http://" };
            return (builder.with_base_url(&format!("{scheme}{host}"))).with_bearer_token("none");
        }
        for (key, value) in self.parsed("GOOGLE_") {
            builder = builder.with_config(key, value);
        }
        builder
    }
}

/// With the library's ten, a machine without credentials takes minutes to say so.
fn token_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 2,
        ..RetryConfig::default()
    }
}
