//! A commit or a time, as users write it for `restore` and `verify --erased-before`.

use lakemirror_engine::recovery::Moment;

use crate::dates;

/// The error says how to write it instead.
pub fn parse(text: &str) -> Result<Moment, String> {
    let text = text.trim();
    let span = dates::parse(text, crate::clock::now());
    // An id, `snapshot 12`, or `12 of branch dev`.
    let id = text
        .trim_start_matches("snapshot")
        .trim_start_matches([' ', '-']);
    let id = id.split_once(" of branch ").map_or(id, |(id, _)| id);
    match span {
        Err(forms) if id.is_empty() || !id.bytes().all(|it| it.is_ascii_digit()) => Err(format!(
            "give an instant, a snapshot id or a time; for a time, {forms}"
        )),
        span => Ok(Moment {
            text: text.to_owned(),
            span: span.ok().map(|it| (it.start, it.end)),
        }),
    }
}
