//! The Lambda function: turns events into passes, and passes into acknowledgements and metrics.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod catalog;
mod deadline;
mod function;
mod handler;
mod invocation;
mod metrics;
mod pass;
mod tasks;
mod upkeep;

use std::process::ExitCode;

use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::value::RawValue;
use tracing_subscriber::EnvFilter;

use function::Function;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    log_as_json();
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "the function cannot run");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> Result<(), lambda_runtime::Error> {
    let function = &Function::from_environment()?;
    let handle = |event: LambdaEvent<Box<RawValue>>| async move {
        handler::handle(function, event.payload.get(), &event.context).await
    };
    lambda_runtime::run(service_fn(handle)).await
}

fn log_as_json() {
    let default = |_| EnvFilter::new("warn,lakemirror=info,lambda_runtime=info");
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_target(false)
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(default))
        .init();
    std::panic::set_hook(Box::new(
        |panic| tracing::error!(%panic, "a bug in lakemirror"),
    ));
}
