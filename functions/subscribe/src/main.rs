//! The function behind `infra/subscription.yaml` and `infra/terraform/subscription`.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod cloudformation;
mod direct;
mod lifecycle;
mod notifications;
mod properties;
mod terraform;

use std::time::{Duration, SystemTime};

use lakemirror_aws::Aws;
use lakemirror_engine::Problem;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde::Deserialize;
use serde_json::Value;

/// Kept back from the invocation, to answer in.
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "this is no request of infra/subscription.yaml or infra/terraform/subscription"
)]
enum Request {
    CloudFormation(cloudformation::Request),
    Terraform(terraform::Request),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    let aws = Aws::new();
    lambda_runtime::run(service_fn(|event| handle(aws.clone(), event))).await
}

async fn handle(aws: Aws, event: LambdaEvent<Request>) -> Result<Value, Error> {
    let deadline = event.context.deadline();
    match event.payload {
        Request::CloudFormation(request) => {
            let outcome = outcome_by(deadline, request.clone().apply(aws)).await;
            let (kind, stack) = (&request.request_type, &request.stack_id);
            match &outcome {
                Ok(subscription) => tracing::info!(kind, stack, subscription, "done"),
                Err(reason) => tracing::error!(kind, stack, reason, "failed"),
            }
            tokio::task::spawn_blocking(move || request.answer(&outcome)).await??;
            Ok(Value::Null)
        }
        // The runtime logs an error, and Terraform shows it.
        Request::Terraform(request) => {
            tracing::info!(?request, "invoked");
            Ok(outcome_by(deadline, request.apply(aws)).await?)
        }
    }
}

/// Without an answer a stack hangs, so errors, panics and slowness all become one.
async fn outcome_by<T: Send + 'static>(
    deadline: SystemTime,
    work: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Result<T, String> {
    let left = deadline.duration_since(SystemTime::now());
    let patience = left.unwrap_or_default().saturating_sub(TIME_TO_ANSWER);
    let mut work = tokio::spawn(work);
    match tokio::time::timeout(patience, &mut work).await {
        Ok(Ok(outcome)) => outcome.map_err(|problem| problem.to_string()),
        Ok(Err(panic)) => Err(format!("the function broke off: {panic}")),
        Err(_) => {
            work.abort();
            Err("the function ran out of time. Try again.".to_owned())
        }
    }
}
