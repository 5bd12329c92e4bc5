//! The text format of `java.util.Properties`, and what editors make of it.

use std::collections::BTreeMap;
use std::ops::Range;

use lakemirror_avro::Malformed;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One key and value, with the bytes of all its lines.
struct Entry {
    key: String,
    value: String,
    span: Range<usize>,
}

/// Keys and values. Of two entries with one key the later wins, as in Java.
pub fn parse(bytes: &[u8]) -> Result<BTreeMap<String, String>, Malformed> {
    Ok(entries(bytes)?
        .into_iter()
        .map(|entry| (entry.key, entry.value))
        .collect())
}

/// Gives a key that is present another value, and leaves every other byte alone.
pub fn with_value(bytes: &[u8], key: &str, value: &str) -> Result<Vec<u8>, Malformed> {
    let mut edited = bytes.to_vec();
    for entry in entries(bytes)?.into_iter().rev() {
        if entry.key == key {
            edited.splice(entry.span, format!("{key}={}", escape(value)).into_bytes());
        }
    }
    Ok(edited)
}

fn entries(bytes: &[u8]) -> Result<Vec<Entry>, Malformed> {
    if bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF") {
        return Err(Malformed::new(
            "it is saved as UTF-16, which Hudi cannot read",
        ));
    }
    let is_utf8 = std::str::from_utf8(bytes).is_ok();
    let mut position = if bytes.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
    let mut entries = Vec::new();
    while position < bytes.len() {
        let start = position;
        let (mut line, mut end) = next_line(bytes, &mut position);
        if matches!(line.first(), None | Some(b'#' | b'!')) {
            continue;
        }
        let mut logical = Vec::new();
        while line.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1 {
            logical.extend_from_slice(&line[..line.len() - 1]);
            (line, end) = next_line(bytes, &mut position);
        }
        logical.extend_from_slice(line);
        let text: String = match is_utf8 {
            true => String::from_utf8_lossy(&logical).into_owned(),
            false => logical.into_iter().map(char::from).collect(),
        };
        let (key, value) = split(&text);
        entries.push(Entry {
            key: unescape(key)?,
            value: unescape(value)?,
            span: start..end,
        });
    }
    Ok(entries)
}

/// The line without its indent, and where it ends.
fn next_line<'a>(bytes: &'a [u8], position: &mut usize) -> (&'a [u8], usize) {
    let rest = &bytes[*position..];
    let length = rest
        .iter()
        .position(|byte| b"\r\n".contains(byte))
        .unwrap_or(rest.len());
    let end = *position + length;
    let terminator = if rest[length..].starts_with(b"\r\n") {
        2
    } else {
        1
    };
    *position = (end + terminator).min(bytes.len());
    (rest[..length].trim_ascii_start(), end)
}

fn split(line: &str) -> (&str, &str) {
    const SPACE: [char; 3] = [' ', '\t', '\x0C'];
    let mut escaped = false;
    let ends_key = |c: char| {
        let ends = !escaped && (c == '=' || c == ':' || SPACE.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(SPACE);
    (
        key,
        rest.strip_prefix(['=', ':'])
            .unwrap_or(rest)
            .trim_start_matches(SPACE),
    )
}

fn unescape(text: &str) -> Result<String, Malformed> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match (c == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                let digits: String = chars.by_ref().take(4).collect();
                let is_hex = digits.len() == 4 && digits.chars().all(|c| c.is_ascii_hexdigit());
                let unit = u16::from_str_radix(&digits, 16).ok().filter(|_| is_hex);
                units.push(unit.ok_or_else(|| Malformed(format!("`\\u{digits}` is no escape")))?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0C',
            other => other.unwrap_or(c),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

fn escape(value: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() || b"_-,.".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("\\u{unit:04X}"),
    };
    value.encode_utf16().map(unit).collect()
}
