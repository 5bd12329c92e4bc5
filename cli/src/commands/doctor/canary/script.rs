//! The requests by which real Hudi created a table, committed to it and archived, up to that archival.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::Bytes;
use serde::Deserialize;

/// A copy of `tests/fixtures/hudi/v9_cow.tar.zst`, whose folder describes the format.
const RECORDING: &[u8] = include_bytes!("../../../../assets/canary.tar.zst");
const HISTORY_VERSION: &str = ".hoodie/timeline/history/_version_";

/// One call to Hudi: keys with their new bytes, or with none for a delete.
pub struct Step {
    pub writes: Vec<(String, Option<Bytes>)>,
}

#[derive(Deserialize)]
struct Index {
    steps: Vec<Recorded>,
}

#[derive(Deserialize)]
struct Recorded {
    ops: Vec<Op>,
}

#[derive(Deserialize)]
struct Op {
    key: String,
    blob: Option<String>,
}

impl Step {
    pub fn archives(&self) -> bool {
        self.writes.iter().any(|(key, _)| key == HISTORY_VERSION)
    }
}

pub fn steps() -> io::Result<Vec<Step>> {
    let mut members = BTreeMap::new();
    for entry in tar::Archive::new(zstd::Decoder::new(RECORDING)?).entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        entry.read_to_end(&mut bytes)?;
        members.insert(entry.path()?.display().to_string(), Bytes::from(bytes));
    }
    let member = |name: &str| (members.get(name).cloned()).ok_or(io::ErrorKind::NotFound);
    let index: Index = serde_json::from_slice(&member("recording.json")?)?;
    let mut steps: Vec<Step> = Vec::new();
    for Recorded { ops } in index.steps {
        if steps.last().is_some_and(Step::archives) {
            break;
        }
        let mut writes = Vec::new();
        for Op { key, blob } in ops {
            let bytes = blob.map(|blob| member(&format!("blobs/{blob}")));
            writes.push((key, bytes.transpose()?));
        }
        steps.push(Step { writes });
    }
    Ok(steps)
}
