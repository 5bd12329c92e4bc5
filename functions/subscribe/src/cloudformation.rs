//! The custom resource protocol.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_aws::Aws;
use lakemirror_engine::Problem;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::tls::TlsConfig;

use crate::lifecycle;

const ATTEMPTS: u32 = 4;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(1);
/// A whole answer may have 4,096 bytes, and JSON spends up to six on one.
const REASON_BYTES: usize = 2500;

/// The physical id of a resource whose creation failed before it had one.
const NEVER_CREATED: &str = "never-created";

/// Only the URL is required, so that anything that can be answered is.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Request {
    #[serde(rename = "ResponseURL")]
    response_url: String,
    #[serde(default)]
    pub request_type: String,
    #[serde(default)]
    pub stack_id: String,
    #[serde(default)]
    request_id: String,
    #[serde(default)]
    logical_resource_id: String,
    physical_resource_id: Option<String>,
    #[serde(default)]
    resource_properties: Value,
    #[serde(default)]
    old_resource_properties: Value,
}

impl Request {
    /// Returns the resource's physical id, which is the subscription's. When an update changes the
    /// source or the mirror it changes too, and CloudFormation then deletes the old one.
    pub async fn apply(self, aws: Aws) -> Result<String, Problem> {
        let json = &self.resource_properties;
        match self.request_type.as_str() {
            "Create" | "Update" => {
                lifecycle::subscribe(&aws, json, &self.old_resource_properties, Duration::ZERO)
                    .await
            }
            // Nothing is parsed: the rollback of a refused creation brings the same bad
            // properties, and must succeed.
            "Delete" => {
                lifecycle::unsubscribe(&aws, self.physical_id(), json).await?;
                Ok(self.physical_id().to_owned())
            }
            other => Err(Problem::invalid(
                format!("`{other}`"),
                "there is no such request type",
                "Call this function only from CloudFormation or Terraform",
            )),
        }
    }

    fn physical_id(&self) -> &str {
        (self.physical_resource_id.as_deref()).unwrap_or(NEVER_CREATED)
    }

    /// Sends the resource's physical id, or the reason for its failure.
    pub fn answer(&self, outcome: &Result<String, String>) -> Result<(), ureq::Error> {
        let body = self.response(outcome).to_string();
        let agent = agent();
        let mut attempt = 1;
        loop {
            // The URL is signed for a request without a content type.
            match agent.put(&self.response_url).send(body.as_bytes()) {
                Err(error) if attempt < ATTEMPTS => tracing::warn!(%error, "cannot answer yet"),
                sent => return sent.map(drop),
            }
            attempt += 1;
            std::thread::sleep(PAUSE);
        }
    }

    fn response(&self, outcome: &Result<String, String>) -> Value {
        let (status, id, reason) = match outcome {
            Ok(id) => ("SUCCESS", id.as_str(), ""),
            Err(reason) => ("FAILED", self.physical_id(), reason.as_str()),
        };
        let mut spent = 0;
        let fits = |c: &char| {
            spent += json!(c).to_string().len() - 2;
            spent <= REASON_BYTES
        };
        json!({
            "Status": status,
            "Reason": reason.chars().take_while(fits).collect::<String>(),
            "PhysicalResourceId": id,
            "StackId": self.stack_id,
            "RequestId": self.request_id,
            "LogicalResourceId": self.logical_resource_id,
        })
    }
}

#[allow(deprecated, reason = "ring is what the AWS SDK is built with here")]
fn agent() -> ureq::Agent {
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring);
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(ATTEMPT_TIMEOUT))
        .build()
        .new_agent()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;

    fn request(url: &str) -> Request {
        serde_json::from_value(json!({ "ResponseURL": url })).unwrap()
    }

    #[test]
    fn a_long_reason_is_cut_to_what_cloudformation_accepts() {
        for unit in ["a", "é", "\u{1}"] {
            let response = request("").response(&Err(unit.repeat(5000)));
            assert_eq!(response["Status"], "FAILED");
            assert_eq!(response["PhysicalResourceId"], NEVER_CREATED);
            assert!((2000..3000).contains(&response.to_string().len()));
        }
    }

    /// The emulator answers over plain HTTP, so only this shows that TLS is set up.
    #[test]
    fn an_https_answer_starts_a_handshake_and_is_tried_again() {
        const TLS_HANDSHAKE: u8 = 0x16;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let first_byte = |_| {
                let mut byte = [0];
                listener.accept().unwrap().0.read_exact(&mut byte).unwrap();
                byte[0]
            };
            (0..2).map(first_byte).collect::<Vec<u8>>()
        });
        assert!(request(&url).answer(&Ok("id".into())).is_err());
        assert_eq!(server.join().unwrap(), [TLS_HANDSHAKE; 2]);
    }
}
