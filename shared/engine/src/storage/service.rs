//! Who keeps a bucket: the part of a location that comes before its path.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Credentials go to no other host that a location names.
const AZURE_CLOUDS: [&str; 3] = [
    "core.windows.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Service {
    Folders,
    /// AWS, or the server that the environment names in its place.
    S3,
    S3At(Endpoint),
    Azure(AzureAccount),
    Gcs,
}

/// An S3 server, in one spelling: `https://host` or `http://host:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint(Arc<str>);

/// `account.dfs.core.windows.net`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AzureAccount(Arc<str>);

impl Service {
    /// The service, the bucket and the prefix of a URL. `None` if `scheme` is no object store's.
    pub(super) fn split<'t>(
        scheme: &str,
        after_slashes: &'t str,
    ) -> Option<Result<(Self, &'t str, &'t str), &'static str>> {
        let cut = |text: &'t str| text.split_once('/').unwrap_or((text, ""));
        let (authority, path) = cut(after_slashes);
        Some(match scheme {
            "s3" | "s3a" | "s3n" => Ok((Self::S3, authority, path)),
            "gs" => Ok((Self::Gcs, authority, path)),
            "s3+http" | "s3+https" => {
                let (bucket, path) = cut(path);
                let endpoint = format!("{}://{authority}", scheme.trim_start_matches("s3+"));
                (endpoint.parse()).map(|endpoint| (Self::S3At(endpoint), bucket, path))
            }
            "az" | "abfs" | "abfss" | "wasb" | "wasbs" => match authority.split_once('@') {
                Some((container, host)) => {
                    (host.parse()).map(|account| (Self::Azure(account), container, path))
                }
                None => Err(
                    "it names no storage account, as az://container@account/prefix or AZURE_STORAGE_ACCOUNT_NAME would",
                ),
            },
            _ => return None,
        })
    }

    pub(super) fn write_root(&self, f: &mut fmt::Formatter<'_>, bucket: &str) -> fmt::Result {
        match self {
            Self::Folders => Ok(()),
            Self::S3 => write!(f, "s3://{bucket}"),
            Self::S3At(endpoint) => write!(f, "s3+{endpoint}/{bucket}"),
            Self::Azure(account) => write!(f, "abfss://{bucket}@{}", account.0),
            Self::Gcs => write!(f, "gs://{bucket}"),
        }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SPELLING: &str =
            "an endpoint is http:// or https://, a host and perhaps a port, with no user or path";
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, authority) = text.split_once("://").ok_or(SPELLING)?;
        let usual_port = match scheme {
            "http" => 80,
            "https" => 443,
            _ => return Err(SPELLING),
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                (host, port.parse::<u16>().map_err(|_| SPELLING)?)
            }
            _ => (authority, usual_port),
        };
        let is_valid = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => is_name(host),
        };
        match (is_valid, port == usual_port) {
            (false, _) => Err(SPELLING),
            (true, true) => Ok(Self(format!("{scheme}://{host}").into())),
            (true, false) => Ok(Self(format!("{scheme}://{host}:{port}").into())),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AzureAccount {
    pub fn name(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    pub fn blob_endpoint(&self) -> String {
        format!("https://{}", self.0.replacen(".dfs.", ".blob.", 1))
    }
}

impl FromStr for AzureAccount {
    type Err = &'static str;

    /// An account's name, or either of its hosts.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let (name, rest) = text
            .split_once('.')
            .unwrap_or((&text, "dfs.core.windows.net"));
        let is_account = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric());
        match rest.split_once('.') {
            Some(("dfs" | "blob", cloud)) if is_account && AZURE_CLOUDS.contains(&cloud) => {
                Ok(Self(format!("{name}.dfs.{cloud}").into()))
            }
            _ => Err("its host is no Azure storage account, such as account.dfs.core.windows.net"),
        }
    }
}

/// Whether `text` can be a bucket's or a host's name, and so needs no escaping in a URL.
pub(super) fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    text.chars().any(|c| c != '.') && text.chars().all(allowed)
}
