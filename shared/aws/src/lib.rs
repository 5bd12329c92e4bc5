//! lakemirror's storage, state and queue on S3, DynamoDB and SQS.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod config;
mod dynamodb;
pub mod event;
mod failure;
mod glue;
#[cfg(feature = "inspect")]
pub mod inspect;
mod s3;
mod sqs;

pub use config::Aws;
pub use dynamodb::DynamoState;
pub use glue::{GlueClient, GlueError};
pub use s3::{PartSizes, S3Storage};
pub use sqs::{Received, SqsQueue};
