//! Splits that Paimon's Java classes serialised, from the corpus that `LAKEMIRROR_CORPUS` names.

use std::fs;
use std::path::{Path, PathBuf};

use lakemirror_paimon_split::{Envelope, SplitError, SplitFile, Version};

const SOURCE: &str = "s3://src/wh/db.db/t";
const MIRROR: &str = "s3://mirror-bucket/copy/db.db/t";
const GENERATED: [&str; 5] = [
    "v8-1.3.2/before",
    "v8-1.3.2/minimal",
    "v8-2.0.0/minimal",
    "v9-master/minimal",
    "v9-master/multi",
];

fn corpus() -> PathBuf {
    let corpus = std::env::var_os("LAKEMIRROR_CORPUS").expect("LAKEMIRROR_CORPUS is not set");
    Path::new(&corpus).join("paimon")
}

fn read(corpus: &Path, name: &str) -> Vec<u8> {
    fs::read(corpus.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn decode(corpus: &Path, name: &str) -> SplitFile {
    SplitFile::decode(&read(corpus, name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

#[test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
fn upstream_splits_round_trip_exactly() {
    let corpus = corpus();
    for name in [
        "upstream/datasplit-v8",
        "upstream/datasplit-v9",
        "upstream/datasplit_v8.bin",
        "upstream/datasplit_v9.bin",
        "upstream/split_v1_data.bin",
    ] {
        let encoded = decode(&corpus, name).encode().unwrap();
        assert_eq!(encoded, read(&corpus, name), "{name}");
    }
}

#[test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
fn generated_splits_round_trip_and_retarget_exactly_both_ways() {
    let corpus = corpus();
    for (stem, form) in GENERATED
        .iter()
        .flat_map(|stem| [(stem, "raw"), (stem, "ser")])
    {
        let [source, mirror] = ["src", "dst"].map(|side| format!("generated/{stem}-{side}.{form}"));
        for (input, from, to, output) in [
            (&source, SOURCE, MIRROR, &mirror),
            (&mirror, MIRROR, SOURCE, &source),
        ] {
            let mut file = decode(&corpus, input);
            assert_eq!(file.encode().unwrap(), read(&corpus, input), "{input}");
            file.split.retarget(from, to);
            assert_eq!(file.encode().unwrap(), read(&corpus, output), "{input}");
        }
    }
}

#[test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
fn conversion_gives_javas_body_for_the_other_version() {
    let corpus = corpus();
    let mut pairs = vec![(
        "upstream/datasplit_v8.bin".to_owned(),
        "upstream/datasplit_v9.bin".to_owned(),
    )];
    for release in ["v8-1.3.2", "v8-2.0.0"] {
        for side in ["src", "dst"] {
            let name = |release| format!("generated/{release}/minimal-{side}.raw");
            pairs.push((name(release), name("v9-master")));
        }
    }
    for (v8, v9) in pairs {
        let mut down = decode(&corpus, &v9);
        let dropped = down.split.drop_column_sequences();
        down.split.convert(Version::V8).unwrap();
        assert_eq!(down.encode().unwrap(), read(&corpus, &v8), "{v9}");

        let mut up = decode(&corpus, &v8);
        assert_eq!(up.envelope, Envelope::Bare);
        up.split.convert(Version::V9).unwrap();
        if dropped > 0 {
            // Version 8 never held them; these are the values in Paimon's own test.
            up.split.data_files[0].write_column_sequences = Some(vec![15, 100, 150, 200]);
        }
        assert_eq!(up.encode().unwrap(), read(&corpus, &v9), "{v8}");
    }
}

#[test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
fn before_lists_have_no_version_9() {
    let corpus = corpus();
    let mut file = decode(&corpus, "generated/v8-1.3.2/before-src.ser");
    let refusal = file.split.convert(Version::V9);
    assert_eq!(refusal, Err(SplitError::BeforeLists));
}

#[test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
fn other_versions_and_kinds_are_refused_by_name() {
    let corpus = corpus();
    for (name, expected) in [
        ("datasplit-v7", "version 7"),
        ("split-v1-chain", "ChainSplit"),
        ("split-v1-fallback-data", "FallbackDataSplit"),
        ("split-v1-incremental", "IncrementalSplit"),
        ("split_v1_indexed.bin", "IndexedSplit"),
    ] {
        let error = SplitFile::decode(&read(&corpus.join("upstream"), name)).unwrap_err();
        assert!(error.to_string().contains(expected), "{name}: {error}");
    }
}
