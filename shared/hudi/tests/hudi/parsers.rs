//! Names and bytes: the right value for real input, and no panic for any.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use lakemirror_engine::Spooled;
use lakemirror_hudi::data_file::DataFile;
use lakemirror_hudi::history::manifest::{Manifest, parse_version};
use lakemirror_hudi::history::{archive, rows};
use lakemirror_hudi::layout::{Key, Layout};
use lakemirror_hudi::metadata::clean::CleanWindow;
use lakemirror_hudi::metadata::commit::CommitDecoder;
use lakemirror_hudi::metadata::undo::RolledBack;
use lakemirror_hudi::properties::Properties;
use lakemirror_hudi::timeline::{InstantName, State};
use lakemirror_hudi::{document, java_properties, routing};
use lakemirror_test_support::{Op, Recording};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn properties_are_read_as_java_and_editors_write_them() {
    let spellings: [&[u8]; 9] = [
        b"hoodie.table.name=caf\\u00E9 a\\:b\n",
        b"hoodie.table.name=caf\xE9 a:b",
        "hoodie.table.name=café a:b\r\n".as_bytes(),
        "\u{FEFF}hoodie.table.name=café a:b\r".as_bytes(),
        "  hoodie.table.name : café a:b  \n".as_bytes(),
        "hoodie.table.name\tcafé a:b\n".as_bytes(),
        "hoodie.table.\\\r\n   name=café \\\n\ta:b\n".as_bytes(),
        "# a comment\\\nhoodie.table.name=café a:b\n!hoodie.table.name=x\n".as_bytes(),
        "hoodie.table.name=old\\\\\nhoodie.table.name=café a:b\n".as_bytes(),
    ];
    for spelling in spellings {
        let properties = Properties::parse(
            &[
                spelling,
                b"\nhoodie.table.type=MERGE_ON_READ\nhoodie.table.version=6",
            ]
            .concat(),
        )
        .unwrap();
        assert_eq!(
            (
                properties.name.as_str(),
                properties.version,
                properties.layout
            ),
            ("café a:b", 6, Layout::default_v1())
        );
    }
    assert_eq!(
        java_properties::parse(b"a\\ b=\\uD83D\\uDE00").unwrap()["a b"],
        "😀"
    );
    assert!(java_properties::parse(b"a=\\u12").is_err());
}

#[test]
fn pending_files_group_with_the_action_that_they_complete_as() {
    let cases = [
        ("1.inflight", "commit", State::Inflight),
        ("1.compaction.requested", "commit", State::Requested),
        ("1.logcompaction.inflight", "deltacommit", State::Inflight),
        ("1.clustering.requested", "replacecommit", State::Requested),
        ("1_2.replacecommit", "replacecommit", State::Completed),
        ("1.indexing.inflight", "indexing", State::Inflight),
        ("1_2.savepoint", "savepoint", State::Completed),
        ("1.vacuum.requested", "vacuum", State::Requested),
    ];
    for (name, action, state) in cases {
        let parsed = InstantName::parse(name).unwrap();
        assert_eq!(
            (
                parsed.requested.as_str(),
                parsed.action.completes_as().name(),
                parsed.state
            ),
            ("1", action, state)
        );
        assert_eq!(
            parsed.completion.as_deref(),
            name.contains('_').then_some("2")
        );
    }
}

#[test]
fn a_key_is_classified_by_its_folder_and_its_exact_name() {
    let (v1, v2) = (Layout::default_v1(), Layout::default_v2());
    assert_eq!(v1.classify(".hoodie/hoodie.properties"), Key::Properties);
    assert_eq!(
        v1.classify(".hoodie/archived/.commits_.archive.12_1-0-1"),
        Key::Archive(12)
    );
    assert_eq!(
        v2.classify(".hoodie/timeline/history/manifest_7"),
        Key::Manifest(7)
    );
    assert_eq!(
        v2.classify(".hoodie/timeline/history/_version_"),
        Key::Version
    );
    assert!(
        matches!(v2.classify(".hoodie/timeline/history/9_3_1.parquet"), Key::HistoryFile(name) if name.spans("5") && name.level == 1)
    );
    for key in [
        "1.commit",
        "timeline/1.commit.tmp",
        "timeline/.1.commit.crc",
        "timeline/history/manifest_+1",
        "timeline/history/1.commit",
    ] {
        assert_eq!(
            v2.classify(&format!(".hoodie/{key}")),
            Key::NotOurs,
            "{key}"
        );
    }
}

#[test]
fn only_timeline_keys_wake_a_table() {
    for inner in [
        "hoodie.properties",
        "1.commit",
        "timeline/1_2.clean",
        "timeline/history/_version_",
        "archived/.commits_.archive.1_1-0-1",
        "metadata/.hoodie/1.commit",
    ] {
        assert_eq!(
            routing::table_of(&format!("a b/t/.hoodie/{inner}")),
            Some("a b/t")
        );
        assert_eq!(routing::table_of(&format!(".hoodie/{inner}")), Some(""));
    }
    for inner in [
        ".temp/1/1.commit",
        ".heartbeat/1",
        "metadata/files/a_0-1-1_1.hfile",
        "metadata/.hoodie/.temp/1/MARKERS0",
        ".bucket_index/c/1.commit",
    ] {
        assert_eq!(
            routing::table_of(&format!("t/.hoodie/{inner}")),
            None,
            "{inner}"
        );
    }
    assert_eq!(routing::table_of("t/p/1.commit"), None);
    assert_eq!(
        ["t/.hoodie", "t/.hoodie/timeline", "t/.hoodies"].map(routing::enclosing_table),
        [Some("t"), Some("t"), None]
    );
}

#[test]
fn a_few_bytes_cannot_declare_endless_values() {
    let schema = document::avro::Schema::parse(br#"{"type":"array","items":"null"}"#).unwrap();
    let endless = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F];
    assert!(schema.walk(&mut &endless[..], 1, &mut |_, _| {}).is_err());
    let nested = document::avro::Schema::parse(
        br#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#,
    )
    .unwrap();
    assert!(nested.walk(&mut &endless[..], 1, &mut |_, _| {}).is_err());
}

#[test]
fn a_string_over_the_limit_is_refused_though_it_is_all_in_memory() {
    let schema = document::avro::Schema::parse(br#""string""#).unwrap();
    // Its length is 64 MiB and one byte.
    let mut string = vec![0x82, 0x80, 0x80, 0x40];
    string.resize(4 + (64 << 20) + 1, b'x');
    let refusal = schema
        .walk(&mut &string[..], 1, &mut |_, _| {})
        .unwrap_err();
    assert!(
        refusal.0.contains("67108865 bytes, over the limit"),
        "{refusal}"
    );
}

/// One real file of each kind, by the end of its name.
static SAMPLES: LazyLock<Vec<(String, Bytes)>> = LazyLock::new(|| {
    let mut samples = BTreeMap::new();
    for name in ["v6_mor", "v9_services"] {
        for op in Recording::load(name).ops() {
            if let Op::Put { key, bytes, .. } = op
                && routing::table_of(key).is_some()
                && !bytes.is_empty()
            {
                let kind = key
                    .rsplit('/')
                    .next()
                    .unwrap()
                    .replace(|c: char| c.is_ascii_digit(), "");
                samples.insert(kind, (key.clone(), bytes.clone()));
            }
        }
    }
    samples.into_values().collect()
});

fn decodes(key: &str, bytes: Bytes) -> bool {
    let (mut commit, mut rollback) = (CommitDecoder::default(), RolledBack::default());
    let mut clean = CleanWindow::new(None, 1, 2);
    let mut visit = |path: &[&str], leaf: document::Leaf<'_>| {
        commit.visit(path, leaf);
        rollback.visit(path, leaf);
        clean.visit(path, leaf);
    };
    match key {
        _ if key.contains(".archive.") => archive::walk(&bytes[..], &mut visit).is_ok(),
        _ if key.ends_with(".parquet") => {
            rows::read(Spooled::Memory(bytes), &|_, _| true, &mut |_| {}).is_ok()
        }
        _ if key.contains("manifest_") => Manifest::parse(&bytes, "").is_ok(),
        _ if key.ends_with("_version_") => parse_version(&bytes).is_some(),
        _ if key.contains("hoodie.properties") => Properties::parse(&bytes).is_ok(),
        _ => document::walk(&bytes[..], &mut visit).is_ok(),
    }
}

#[test]
fn every_kind_of_real_file_decodes_and_a_cut_one_does_not() {
    assert!(SAMPLES.len() > 20);
    for (key, bytes) in SAMPLES.iter() {
        assert!(decodes(key, bytes.clone()), "{key}");
        assert!(
            key.contains("properties") || !decodes(key, bytes.slice(..bytes.len() - 1)),
            "{key}"
        );
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_never_panics(sample: prop::sample::Index, edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let (key, bytes) = sample.get(&SAMPLES);
        let mut bytes = bytes.to_vec();
        for (position, byte) in edits {
            *position.get_mut(&mut bytes) = byte;
        }
        decodes(key, bytes.into());
    }

    #[test]
    fn an_edited_property_reads_back_and_leaves_the_others(text in r"([ab:= é\\\n\r#]|\\u00e9){0,30}", value: String) {
        let text = format!("a=1\n{text}");
        if let Ok(mut wanted) = java_properties::parse(text.as_bytes()) {
            wanted.insert("a".to_owned(), value.clone());
            let edited = java_properties::with_value(text.as_bytes(), "a", &value).unwrap();
            prop_assert_eq!(java_properties::parse(&edited).unwrap(), wanted);
        }
    }

    #[test]
    fn what_a_name_yields_is_part_of_it(key in r"(\.hoodie|timeline|history|\.log|commit|\.parquet|manifest|[/._1é-]){0,12}") {
        for layout in [Layout::default_v1(), Layout::default_v2()] {
            if let Key::Instant(name) = layout.classify(&format!("{}{key}", layout.instants_folder())) {
                prop_assert!(key.contains(&name.requested));
            }
        }
        prop_assert!(DataFile::parse(&key).is_none_or(|file| key.starts_with(file.folder) && key.contains(file.time)));
        prop_assert!(routing::table_of(&key).or(routing::enclosing_table(&key)).is_none_or(|table| key.starts_with(table)));
    }
}
