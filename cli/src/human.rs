//! Numbers and times as people read and write them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount};
use lakemirror_engine::{Scrub, TableState, Time};

const UNITS: [(&str, f64); 5] = [
    ("d", 86_400.0),
    ("h", 3600.0),
    ("m", 60.0),
    ("s", 1.0),
    ("ms", 0.001),
];
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

/// `1 table`, `5,000 tables`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(number))
}

/// `3 tables: 2 in sync, 1 held`.
pub fn states(counts: &BTreeMap<TableState, usize>) -> String {
    let part =
        |(state, count): (&TableState, _)| format!("{count} {}", state.name().replace('_', " "));
    let parts: Vec<String> = counts.iter().map(part).collect();
    let tables = count(counts.values().sum::<usize>(), "table");
    match parts.is_empty() {
        true => tables,
        false => format!("{tables}: {}", parts.join(", ")),
    }
}

/// `scrubbed`, `scrub mended 3 objects`, `scrub unfinished`.
pub fn scrub(scrub: &Scrub) -> String {
    match (scrub.finished, scrub.mended) {
        (Some(_), 0) => "scrubbed".to_owned(),
        (None, 0) => "scrub unfinished".to_owned(),
        (Some(_), mended) => format!("scrub mended {}", count(mended, "object")),
        (None, mended) => format!("scrub unfinished, mended {}", count(mended, "object")),
    }
}

/// `3 files, 1.20 MB`.
pub fn amount(amount: lakemirror_engine::Amount) -> String {
    format!("{}, {}", count(amount.files, "file"), bytes(amount.bytes))
}

pub fn bytes(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

/// `0.4s`, `45s`, `3m 20s`, `2d 5h`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        s @ 10..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ 3600..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

pub fn ago(time: Option<Time>) -> String {
    let age = |time: Time| (crate::clock::now() - time).to_std().unwrap_or_default();
    time.map_or("never".to_owned(), |time| {
        format!("{} ago", duration(age(time)))
    })
}

/// `500ms`, `1.5s`, `5m`, `1h`, `1d`; a bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = if unit.is_empty() { "s" } else { unit };
    let scale = UNITS.iter().find(|(name, _)| *name == unit);
    let seconds = scale.zip(number.trim().parse::<f64>().ok());
    seconds
        .and_then(|((_, scale), number)| Duration::try_from_secs_f64(number * scale).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| "give a duration such as 500ms, 1s or 5m".to_owned())
}

/// Quotes a word for a POSIX shell, if it needs it.
pub fn shell_word(word: impl Display) -> String {
    let word = word.to_string();
    match word
        .chars()
        .all(|c| c.is_alphanumeric() || "/:._-=+@,".contains(c))
    {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_with_or_without_a_unit() {
        for (text, millis) in [
            ("250ms", 250),
            ("1.5s", 1500),
            ("2", 2000),
            ("5 m", 300_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in [
            "", "s", "-1s", "1x", "nan", "inf", "1e30s", "1e15", "1m30s", "é",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_show_their_two_largest_units() {
        let shown = [0, 59, 200, 3660, 190_800].map(|s| duration(Duration::from_secs(s)));
        assert_eq!(shown, ["0.0s", "59s", "3m 20s", "1h 1m", "2d 5h"]);
    }

    #[test]
    fn odd_names_can_be_pasted_into_a_shell() {
        assert_eq!(shell_word("s3://b/env=a"), "s3://b/env=a");
        assert_eq!(shell_word("/it's $x"), r"'/it'\''s $x'");
    }
}
