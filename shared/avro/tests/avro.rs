//! Containers that `apache_avro` wrote, read both ways.

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};
use lakemirror_avro::{Leaf, read_records, walk};

const ROW: &str = r#"{"type": "record", "name": "Row", "fields": [
    {"name": "name", "type": "string"},
    {"name": "key", "type": "bytes"},
    {"name": "counts", "type": ["null", {"type": "array", "items": ["null", "long"]}]}
]}"#;

fn container(schema: &str, codec: &str, rows: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let schema = Schema::parse_str(schema).unwrap();
    let codec: Codec = codec.parse().unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for row in rows {
        writer.append_value(row).unwrap();
    }
    writer.into_inner().unwrap()
}

fn optional(value: Option<Value>) -> Value {
    Value::Union(value.is_some().into(), value.unwrap_or(Value::Null).into())
}

fn row(counts: Option<&[Option<i64>]>) -> Value {
    let count = |count: &Option<i64>| optional(count.map(Value::Long));
    let counts = counts.map(|counts| Value::Array(counts.iter().map(count).collect()));
    Value::Record(vec![
        ("name".into(), "a".into()),
        ("key".into(), Value::Bytes(vec![0xFF, 0])),
        ("counts".into(), optional(counts)),
    ])
}

type Row = (Vec<u8>, Option<Vec<Option<i64>>>);

fn rows(bytes: &[u8]) -> Result<Vec<Row>, String> {
    let rows = read_records(bytes, |row| {
        Ok((row.get::<&[u8]>("key")?.to_vec(), row.optional("counts")?))
    });
    rows.map_err(|error| error.0)
}

#[test]
fn every_codec_gives_records_with_their_bytes_nulls_and_empty_arrays() {
    let counts = [None, Some(&[][..]), Some(&[Some(-3), None][..])];
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"] {
        let bytes = container(ROW, codec, counts.map(row));
        let expected = counts.map(|counts| (vec![0xFF, 0], counts.map(<[_]>::to_vec)));
        assert_eq!(rows(&bytes).unwrap(), expected, "{codec}");

        let mut leaves = Vec::new();
        let mut visit = |path: &[&str], leaf: Leaf<'_>| {
            if leaf != Leaf::End {
                leaves.push(format!("{} {leaf:?}", path.join(".")));
            }
        };
        walk(&bytes[..], &mut visit).unwrap();
        assert_eq!(leaves[2..], [r#"name Text("a")"#, "counts.[] Integer(-3)"]);
        assert!(rows(&bytes[..bytes.len() - 1]).is_err(), "{codec}");
    }
}

#[test]
fn a_header_alone_is_no_records_and_no_document() {
    let bytes = container(ROW, "null", []);
    assert_eq!(rows(&bytes), Ok(Vec::new()));
    let refusal = walk(&bytes[..], &mut |_, _| {}).unwrap_err();
    assert_eq!(refusal.0, "it is cut short");
}

#[test]
fn values_that_take_no_bytes_are_never_built() {
    let schema = r#"{"type": "record", "name": "R", "fields": [
        {"name": "key", "type": {"type": "array", "items": "null"}}
    ]}"#;
    let nulls = Value::Record(vec![("key".into(), Value::Array(vec![Value::Null; 9]))]);
    assert_eq!(
        rows(&container(schema, "null", [nulls])).unwrap_err(),
        "its Avro schema has values without bytes"
    );
}
