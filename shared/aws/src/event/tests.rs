use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn s3(name: &str, key: &str) -> Value {
    let s3 = json!({"bucket": {"name": "b"}, "object": {"key": key}});
    json!({"Records": [{"eventSource": "aws:s3", "eventName": name, "s3": s3}]})
}

fn bridge(kind: &str, key: &str) -> Value {
    let detail = json!({"bucket": {"name": "b"}, "object": {"key": key}});
    json!({"source": "aws.s3", "detail-type": kind, "detail": detail})
}

fn sqs(bodies: &[String]) -> Value {
    let record = |(id, body)| json!({"messageId": format!("{id}"), "body": body});
    json!({"Records": bodies.iter().enumerate().map(record).collect::<Vec<_>>()})
}

/// What an event holds, which must be the same direct, in SQS, in SNS and in both.
fn triggers(event: &Value) -> Vec<Trigger> {
    let text = event.to_string();
    let wrappings = [
        event.clone(),
        json!({"Records": [{"EventSource": "aws:sns", "Sns": {"Message": text}}]}),
        sqs(&[json!({"Type": "Notification", "Message": text}).to_string()]),
        sqs(&[text]),
    ];
    let all = wrappings.map(|event| match decode(&event.to_string()).unwrap() {
        Event::Direct(triggers) => triggers,
        Event::Batch(mut messages) => messages.remove(0).triggers.unwrap(),
    });
    assert!(all.iter().all(|triggers| *triggers == all[0]), "{all:?}");
    all[0].clone()
}

fn readings(keys: &[&str]) -> [Trigger; 1] {
    let locations = keys.iter().map(|key| Location::s3("b", key));
    [Trigger::Created(locations.collect())]
}

#[test]
fn a_notification_key_is_decoded_once() {
    for (name, key, decoded) in [
        ("ObjectCreated:Put", "env%3Da/c%2B%2B+x/f", "env=a/c++ x/f"),
        ("ObjectCreated:Post", "t=10%253A00/f", "t=10%3A00/f"),
        ("s3:ObjectCreated:Copy", "t%2Fst%C3%A4dte", "t/städte"),
    ] {
        assert_eq!(triggers(&s3(name, key)), readings(&[decoded]));
    }
}

#[test]
fn an_event_bridge_key_that_may_be_encoded_has_both_readings() {
    let created = |key| triggers(&bridge("Object Created", key));
    assert_eq!(created("env=a/x y"), readings(&["env=a/x y"]));
    assert_eq!(created("c++/f"), readings(&["c++/f", "c  /f"]));
    assert_eq!(created("%ff/f"), readings(&["%ff/f"]));
}

#[test]
fn a_deletion_is_told_from_a_creation() {
    for event in [
        s3("ObjectRemoved:Delete", "f"),
        s3("LifecycleExpiration:Delete", "f"),
        bridge("Object Deleted", "f"),
    ] {
        let deleted = Trigger::Deleted(vec![Location::s3("b", "f")]);
        assert_eq!(triggers(&event), [deleted]);
    }
}

#[test]
fn what_changes_no_file_is_acknowledged() {
    for event in [
        json!({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "b"}),
        s3("ObjectTagging:Put", "f"),
        s3("ObjectCreated:Put", "folder/"),
        bridge("Object Tags Added", "f"),
    ] {
        assert_eq!(triggers(&event), []);
    }
}

#[test]
fn a_sweep_has_three_spellings() {
    let sweep = |id: Option<&str>| [Trigger::Work(Work::sweep(id.map(str::to_owned)))];
    let scheduled = json!({"source": "aws.events", "detail-type": "Scheduled Event"});
    assert_eq!(triggers(&scheduled), sweep(None));
    assert_eq!(triggers(&json!({"lakemirror": "sweep"})), sweep(None));
    let one = json!({"lakemirror": "sweep", "subscription": "id"});
    assert_eq!(triggers(&one), sweep(Some("id")));
}

#[test]
fn a_malformed_message_fails_alone() {
    let good = s3("ObjectCreated:Put", "f").to_string();
    let bodies = [
        "{".to_owned(),
        "{}".to_owned(),
        "[".repeat(100_000),
        r#"{"lakemirror":"later"}"#.to_owned(),
        r#"{"Records":[{"s3":{}}]}"#.to_owned(),
        s3("ObjectCreated:Put", "%ff").to_string(),
        good.clone() + &" ".repeat(LARGEST_MESSAGE),
        good,
    ];
    let Ok(Event::Batch(messages)) = decode(&sqs(&bodies).to_string()) else {
        panic!("no batch");
    };
    let decoded = messages.iter().filter(|message| message.triggers.is_ok());
    assert_eq!(decoded.map(|it| it.id.as_str()).collect::<Vec<_>>(), ["7"]);
    assert_eq!(messages.len(), bodies.len());
}

#[test]
fn an_oversized_payload_is_refused_unread() {
    let refusal = Malformed::TooLarge(LARGEST_PAYLOAD + 1, LARGEST_PAYLOAD);
    assert_eq!(decode(&"[".repeat(LARGEST_PAYLOAD + 1)), Err(refusal));
}

/// JSON made of the words that the decoders look for.
fn lookalike() -> impl Strategy<Value = Value> {
    let name = "Records|Sns|Message|Type|s3|bucket|object|name|key|body|messageId|detail|detail-type|lakemirror|subscription";
    let word = "Notification|Object Created|sweep|table|share|[%+a/2Bé]{0,6}";
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(json!(1)),
        word.prop_map(Value::from)
    ];
    leaf.prop_recursive(6, 48, 4, move |inner| {
        prop_oneof![
            inner.clone().prop_map(|value| value.to_string().into()),
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((name, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_key_survives_either_service(key in "([a+% =é東]|%2B|%25|/a){1,12}") {
        let encoded = utf8_percent_encode(&key, NON_ALPHANUMERIC).to_string().replace("%20", "+");
        assert_eq!(triggers(&s3("ObjectCreated:Put", &encoded)), readings(&[&key]));
        for sent in [&key, &encoded] {
            let found = triggers(&bridge("Object Created", sent));
            let wanted = Location::s3("b", &key);
            assert!(matches!(&found[..], [Trigger::Created(all)] if all.contains(&wanted)));
        }
    }

    #[test]
    fn no_body_harms_its_neighbour(value in lookalike(), cut in 0..200usize) {
        let _may_fail = decode(&value.to_string());
        let good = s3("ObjectCreated:Put", "f").to_string();
        let bodies = [value.to_string(), good.chars().take(cut).collect(), good];
        let Ok(Event::Batch(messages)) = decode(&sqs(&bodies).to_string()) else {
            panic!("no batch");
        };
        assert_eq!(messages[2].triggers.as_deref(), Ok(&readings(&["f"])[..]));
    }
}
