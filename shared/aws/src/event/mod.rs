//! Decoding what the function is invoked with, and the messages of a queue. No request is made here.

use lakemirror_engine::fleet::Trigger;
use lakemirror_engine::{Location, Work};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Lambda's own limit on a payload.
const LARGEST_PAYLOAD: usize = 6 << 20;
/// SQS's own limit on a message. An S3 event has about a kilobyte.
const LARGEST_MESSAGE: usize = 1 << 20;
/// SNS inside SQS needs one.
const DEEPEST_WRAPPING: u32 = 3;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// Messages of an SQS queue, which succeed or fail one by one.
    Batch(Vec<Message>),
    Direct(Vec<Trigger>),
}

#[derive(Debug, PartialEq)]
pub struct Message {
    pub id: String,
    pub triggers: Decoded,
}

pub type Decoded = Result<Vec<Trigger>, Malformed>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("it has {0} bytes, over the limit of {1}")]
    TooLarge(usize, usize),
    #[error("it is not valid: {0}")]
    Invalid(String),
    #[error("it lacks the text `{0}`")]
    Lacks(&'static str),
    #[error("it is no S3 notification, EventBridge event for S3, or lakemirror message")]
    Unknown,
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        // The message can quote the input.
        Self::Invalid(error.to_string().chars().take(300).collect())
    }
}

#[derive(Deserialize)]
struct SqsEvent<'a> {
    #[serde(rename = "Records", borrow)]
    records: Vec<SqsRecord<'a>>,
}

#[derive(Deserialize)]
struct SqsRecord<'a> {
    #[serde(rename = "messageId")]
    id: String,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

pub fn decode(payload: &str) -> Result<Event, Malformed> {
    if payload.len() > LARGEST_PAYLOAD {
        return Err(Malformed::TooLarge(payload.len(), LARGEST_PAYLOAD));
    }
    let Ok(SqsEvent { records }) = serde_json::from_str(payload) else {
        return decode_text(payload, 0).map(Event::Direct);
    };
    let body = |body: Option<&RawValue>| {
        let body: String = serde_json::from_str(body.ok_or(Malformed::Lacks("body"))?.get())?;
        decode_text(&body, 0)
    };
    let messages = records.into_iter().map(|record| Message {
        id: record.id,
        triggers: body(record.body),
    });
    Ok(Event::Batch(messages.collect()))
}

/// One message's body.
pub(crate) fn decode_message(body: &str) -> Decoded {
    decode_text(body, 0)
}

fn decode_text(json: &str, depth: u32) -> Decoded {
    if json.len() > LARGEST_MESSAGE {
        return Err(Malformed::TooLarge(json.len(), LARGEST_MESSAGE));
    }
    if depth > DEEPEST_WRAPPING {
        return Err(Malformed::Unknown);
    }
    let value: Value = serde_json::from_str(json)?;
    if value.get("lakemirror").is_some() {
        return Ok(vec![Trigger::Work(serde_json::from_value(value)?)]);
    }
    if let Some(records) = value["Records"].as_array() {
        let mut triggers = Vec::new();
        for record in records {
            triggers.extend(match record.get("Sns") {
                Some(_) => decode_text(text(record, "/Sns/Message")?, depth + 1)?,
                None => notification(record)?,
            });
        }
        return Ok(triggers);
    }
    let field = |name: &str| value[name].as_str().unwrap_or_default();
    match field("detail-type") {
        "Object Created" | "Object Deleted" => event_bridge(&value),
        "Scheduled Event" => Ok(vec![Trigger::Work(Work::sweep(None))]),
        _ if field("source") == "aws.s3" || field("Event") == "s3:TestEvent" => Ok(Vec::new()),
        _ if field("Type") == "Notification" => decode_text(text(&value, "/Message")?, depth + 1),
        _ => Err(Malformed::Unknown),
    }
}

fn text<'v>(value: &'v Value, pointer: &'static str) -> Result<&'v str, Malformed> {
    let text = value.pointer(pointer).and_then(Value::as_str);
    text.ok_or(Malformed::Lacks(pointer))
}

/// One record of an S3 notification, whose key is always form-encoded.
fn notification(record: &Value) -> Decoded {
    let (bucket, key) = (
        text(record, "/s3/bucket/name")?,
        text(record, "/s3/object/key")?,
    );
    let name = record["eventName"].as_str().unwrap_or("ObjectCreated");
    // MinIO puts `s3:` before the name. Tags, ACLs and replication change no bytes.
    let changes = ["ObjectCreated", "ObjectRemoved", "LifecycleExpiration"];
    if !changes.iter().any(|change| name.contains(change)) {
        return Ok(Vec::new());
    }
    let not_utf8 = || Malformed::Invalid("its key is not UTF-8".to_owned());
    let key = form_decode(key).ok_or_else(not_utf8)?;
    Ok(object(name.contains("ObjectCreated"), bucket, &[&key]))
}

/// AWS does not say whether these keys are encoded, and they have been reported both ways.
fn event_bridge(event: &Value) -> Decoded {
    let (bucket, key) = (
        text(event, "/detail/bucket/name")?,
        text(event, "/detail/object/key")?,
    );
    let created = event["detail-type"] == "Object Created";
    Ok(match form_decode(key) {
        Some(decoded) if decoded != key => object(created, bucket, &[key, &decoded]),
        _ => object(created, bucket, &[key]),
    })
}

fn form_decode(key: &str) -> Option<String> {
    let spaced = key.replace('+', " ");
    Some(percent_decode_str(&spaced).decode_utf8().ok()?.into_owned())
}

fn object(created: bool, bucket: &str, readings: &[&str]) -> Vec<Trigger> {
    // A location has no outer slashes, so a folder marker would pass for a file.
    if readings.iter().any(|key| key.ends_with('/')) {
        return Vec::new();
    }
    let readings = readings.iter().map(|key| Location::s3(bucket, key));
    vec![match created {
        true => Trigger::Created(readings.collect()),
        false => Trigger::Deleted(readings.collect()),
    }]
}

#[cfg(test)]
mod tests;
