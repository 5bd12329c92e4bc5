//! Sending work to an SQS queue, and taking events from one.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, SendMessageBatchRequestEntry};
use futures::{StreamExt, TryStreamExt};
use lakemirror_engine::{Problem, Queue, Result, Work};
use tokio::sync::OnceCell;

use crate::Aws;
use crate::event::{self, Decoded};
use crate::failure::Failure;

const BATCH_MESSAGES: usize = 10;
const BATCH_BYTES: usize = 256 << 10;
const LONGEST_DELAY_SECONDS: u128 = 900;
const PARALLEL_BATCHES: usize = 8;
const PERMISSION: &str = "sqs:SendMessage";

/// Long enough to make an idle queue nearly free, and within the client's time-out for an answer.
const WAIT_SECONDS: i32 = 5;

/// A message, which comes again unless it is acknowledged.
pub struct Received {
    pub triggers: Decoded,
    receipt: String,
}

pub struct SqsQueue {
    aws: Aws,
    url: String,
    client: OnceCell<Client>,
}

impl SqsQueue {
    pub fn new(aws: &Aws, url: &str) -> Self {
        Self {
            aws: aws.clone(),
            url: url.to_owned(),
            client: OnceCell::new(),
        }
    }

    pub async fn client(&self) -> &Client {
        let make = || async { Client::new(self.aws.config().await) };
        self.client.get_or_init(make).await
    }

    /// Waits a few seconds for messages.
    pub async fn receive(&self) -> Result<Vec<Received>> {
        let request = (self.client().await.receive_message().queue_url(&self.url))
            .max_number_of_messages(BATCH_MESSAGES as i32)
            .wait_time_seconds(WAIT_SECONDS);
        let denied = |error| Failure::from(error).into_problem(&self.url, "sqs:ReceiveMessage");
        let messages = request.send().await.map_err(denied)?.messages;
        let received = messages.into_iter().flatten().map(|message| Received {
            triggers: event::decode_message(message.body().unwrap_or_default()),
            receipt: message.receipt_handle.unwrap_or_default(),
        });
        Ok(received.collect())
    }

    /// Deletes messages of one [`Self::receive`]. One that stays is merely delivered again.
    pub async fn acknowledge(&self, messages: &[Received]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let mut request = (self.client().await.delete_message_batch()).queue_url(&self.url);
        for (index, message) in messages.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .receipt_handle(&message.receipt)
                .build();
            request = request.entries(entry.map_err(|it| Problem::unavailable(&self.url, it))?);
        }
        let denied = |error| Failure::from(error).into_problem(&self.url, "sqs:DeleteMessage");
        request.send().await.map(drop).map_err(denied)
    }

    async fn send_batch(&self, bodies: Vec<String>, delay_seconds: i32) -> Result<()> {
        let mut request = self.client().await.send_message_batch();
        for (index, body) in bodies.into_iter().enumerate() {
            let entry = SendMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .message_body(body)
                .delay_seconds(delay_seconds)
                .build();
            request = request.entries(entry.map_err(|it| Problem::unavailable(&self.url, it))?);
        }
        let failure = match request.queue_url(&self.url).send().await {
            Err(error) => Failure::from(error),
            Ok(sent) => match sent.failed().first() {
                Some(entry) => Failure::answered(200, Some(entry.code()), entry.message()),
                None => return Ok(()),
            },
        };
        Err(failure.into_problem(&self.url, PERMISSION))
    }
}

#[async_trait]
impl Queue for SqsQueue {
    /// The delay is rounded up to a second, and is at most fifteen minutes.
    async fn send(&self, work: Vec<Work>, delay: Duration) -> Result<()> {
        let seconds = delay.as_millis().div_ceil(1000).min(LONGEST_DELAY_SECONDS) as i32;
        let mut sends = Vec::new();
        for batch in batches(&work) {
            sends.push(self.send_batch(batch, seconds));
        }
        let sends = futures::stream::iter(sends).buffer_unordered(PARALLEL_BATCHES);
        sends.try_collect().await
    }
}

fn batches(work: &[Work]) -> Vec<Vec<String>> {
    let mut batches: Vec<Vec<String>> = Vec::new();
    let mut bytes = 0;
    for body in work.iter().map(|work| serde_json::json!(work).to_string()) {
        bytes += body.len();
        match batches.last_mut() {
            Some(batch) if batch.len() < BATCH_MESSAGES && bytes <= BATCH_BYTES => batch.push(body),
            _ => {
                bytes = body.len();
                batches.push(vec![body]);
            }
        }
    }
    batches
}
