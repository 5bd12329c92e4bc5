//! Direct invocations, from the `aws_lambda_invocation` resources of `infra/terraform/subscription`.

use std::time::Duration;

use lakemirror_aws::Aws;
use lakemirror_engine::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{lifecycle, properties};

/// Terraform goes on as soon as IAM has accepted a role or a policy, which takes effect some seconds
/// later. A sweep that is refused raises an alarm, and is not repeated for some minutes.
const SWEEP_DELAY: Duration = Duration::from_secs(30);

#[derive(Debug, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    call: Call,
    /// The provider adds this in the lifecycle scope `CRUD`.
    #[serde(rename = "tf")]
    lifecycle: Option<Lifecycle>,
}

/// Each holds the properties of CloudFormation's resource.
#[derive(Debug, Deserialize)]
enum Call {
    Subscribe(Value),
    UnsubscribeOnDelete(Value),
}

#[derive(Debug, Deserialize)]
struct Lifecycle {
    action: String,
}

impl Request {
    /// Returns the resource's `result`.
    pub async fn apply(self, aws: Aws) -> Result<Value> {
        let deleting = self.lifecycle.is_some_and(|it| it.action == "delete");
        match self.call {
            Call::Subscribe(json) => {
                let id = lifecycle::subscribe(&aws, &json, &Value::Null, SWEEP_DELAY).await?;
                Ok(json!({ "SubscriptionId": id }))
            }
            Call::UnsubscribeOnDelete(json) => {
                // Locations that do not parse were never stored, and their deletion must succeed.
                if deleting && let Ok(id) = properties::subscription_id(&json) {
                    lifecycle::unsubscribe(&aws, &id, &json).await?;
                }
                Ok(json!({}))
            }
        }
    }
}
