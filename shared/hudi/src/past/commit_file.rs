//! A commit's files on a restored table's timeline, from wherever its content lies now.

use lakemirror_avro::{ITEM, Leaf, Malformed};
use lakemirror_engine::past::Piece;
use lakemirror_engine::{Problem, Reader, Result};
use serde_json::Value;

use super::commit::{Body, Commit};
use super::records::Records;
use crate::table::archive::{self, ArchivedInstant, Visitor};
use crate::table::instant::walk_file;
use crate::table::layout::{Layout, file_name};
use crate::table::timeline::{Action, InstantName, State};

/// Layout V1 has JSON, which any content can be turned into. V2 needs the file that Hudi wrote.
pub(super) fn can_write(commit: &Commit, layout: &Layout) -> bool {
    layout.is_v1() || (commit.completion.is_some() && as_written(commit, layout).is_some())
}

/// The body that is a completed file of this layout, byte for byte.
fn as_written<'c>(commit: &'c Commit, layout: &Layout) -> Option<&'c Body> {
    commit.bodies.iter().find(|body| match body {
        Body::File { key, .. } => InstantName::parse(file_name(key))
            .is_some_and(|it| it.completion.is_none() == layout.is_v1()),
        Body::Row { is_whole_file, .. } => *is_whole_file && !layout.is_v1(),
    })
}

pub(super) async fn completed(commit: &Commit, layout: &Layout, mirror: &Reader) -> Result<Piece> {
    let (folder, time, action) = (
        layout.instants_folder(),
        &commit.requested,
        commit.action.name(),
    );
    let key = match commit.completion.as_ref().filter(|_| !layout.is_v1()) {
        Some(completion) => format!("{folder}{time}_{completion}.{action}"),
        None => format!("{folder}{time}.{action}"),
    };
    let mut extract = Extract {
        time,
        ..Extract::default()
    };
    let (origin, read) = match (as_written(commit, layout), commit.bodies.first()) {
        (Some(Body::File { object, .. }), _) => return Ok(Piece::copy(key, object)),
        (None, Some(Body::File { object, .. })) => {
            let read =
                walk_file(mirror, &object.key, |path, leaf| extract.leaf(path, leaf)).await?;
            extract.found = Some(extract.json.take());
            (object.key.as_str(), read)
        }
        (Some(Body::Row { key, name, .. }), _) | (None, Some(Body::Row { key, name, .. })) => (
            key.as_str(),
            archive::visit(mirror, key, name, &mut extract).await?,
        ),
        (None, None) => ("", Ok(())),
    };
    let bytes = match layout.is_v1() {
        true => extract.found.map(commit_json),
        false => extract.file,
    };
    match bytes.filter(|_| read.is_ok()) {
        Some(bytes) => Ok(Piece::bytes(key, bytes)),
        None => Err(Problem::unavailable(
            mirror.url(origin),
            "it changed while it was read",
        )),
    }
}

/// Hudi's own where the mirror has them, and otherwise empty ones: it looks for a replacecommit's
/// requested file to tell whether that is a clustering (`ClusteringUtils`).
pub(super) fn pending(commit: &Commit, records: &Records, layout: &Layout) -> Vec<Piece> {
    let folder = layout.instants_folder();
    let (time, action) = (&commit.requested, commit.action.name());
    let piece = |state: State| {
        let own = records.instants.iter().find(|(name, held)| {
            name.requested == *time
                && name.state == state
                && name.action.is_write()
                && held.key.strip_prefix(folder) == Some(file_name(&held.key))
        });
        match (own, state, &commit.action) {
            (Some((_, held)), ..) => Piece::copy(&held.key, &held.object),
            (None, State::Requested, _) => {
                Piece::bytes(format!("{folder}{time}.{action}.requested"), [])
            }
            (None, _, Action::Commit) => Piece::bytes(format!("{folder}{time}.inflight"), []),
            (None, ..) => Piece::bytes(format!("{folder}{time}.{action}.inflight"), []),
        }
    };
    vec![piece(State::Requested), piece(State::Inflight)]
}

/// `HoodieCommitMetadata` has no `version`, and Hudi reads its maps without a check for null.
fn commit_json(mut json: Value) -> Vec<u8> {
    if !json.is_object() {
        json = Value::Object(Default::default());
    }
    if let Some(fields) = json.as_object_mut() {
        fields.remove("version");
        fields.retain(|name, value| !(name == "operationType" && value == ""));
    }
    format!("{json:#}").into_bytes()
}

/// Takes one commit out of an archive.
#[derive(Default)]
struct Extract<'t> {
    time: &'t str,
    /// The document so far.
    json: Value,
    /// A write statistic has begun, and not yet ended.
    is_item_open: bool,
    found: Option<Value>,
    file: Option<Vec<u8>>,
}

impl Visitor for Extract<'_> {
    fn wants(&self, requested: &str, action: &Action) -> bool {
        requested == self.time && action.is_write()
    }

    fn completed_file(&mut self, bytes: &[u8]) {
        self.file = Some(bytes.to_vec());
    }

    /// A commit's arrays hold texts, or write statistics. Those hold no further array of records.
    fn leaf(&mut self, path: &[&str], leaf: Leaf<'_>) {
        let value = match leaf {
            Leaf::End => return self.is_item_open &= path.last() != Some(&ITEM),
            Leaf::Text(text) => Value::from(text),
            Leaf::Integer(number) => number.into(),
            Leaf::Float(number) => number.into(),
            Leaf::Flag(flag) => flag.into(),
        };
        let mut place = &mut self.json;
        for (depth, segment) in path.iter().enumerate() {
            let is_item = *segment == ITEM;
            if is_item != place.is_array() || !(is_item || place.is_object()) {
                *place = match is_item {
                    true => Value::Array(Vec::new()),
                    false => Value::Object(Default::default()),
                };
            }
            place = match place {
                Value::Array(items) => {
                    let is_record = depth + 1 < path.len() && !path[..depth].contains(&ITEM);
                    if items.is_empty() || !is_record || !self.is_item_open {
                        items.push(Value::Null);
                    }
                    self.is_item_open |= is_record;
                    let last = items.len() - 1;
                    &mut items[last]
                }
                fields => &mut fields[*segment],
            };
        }
        *place = value;
    }

    fn end(&mut self, instant: &ArchivedInstant<'_>, _content: Option<Result<(), Malformed>>) {
        let json = self.json.take();
        if instant.state == State::Completed && self.wants(instant.requested, &instant.action) {
            self.found = Some(json);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_put_together_again_from_its_leaves() {
        let commit = serde_json::json!({
            "partitionToWriteStats": {
                "": [{"path": "a", "logFiles": ["x", "y"], "runtimeStats": {"n": 1}}, {"path": "b"}],
                "p": [{"path": "c", "numWrites": 2}],
            },
            "partitionToReplaceFileIds": {"p": ["d", "e"]},
            "compacted": false,
            "extraMetadata": {"schema": "{}"},
        });
        let mut extract = Extract::default();
        let text = commit.to_string();
        lakemirror_avro::walk(text.as_bytes(), &mut |path, leaf| extract.leaf(path, leaf)).unwrap();
        assert_eq!(extract.json, commit);
    }
}
