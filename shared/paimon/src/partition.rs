//! Partition values as text, and their folder names, as Paimon's Java library makes them
//! (`InternalRowPartitionComputer` and `PartitionPathUtils`).

use std::fmt::{Display, LowerExp, Write};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Timelike};
use lakemirror_paimon_split::row::Row;

use crate::metadata::Schema;

const ESCAPED: &str = "\"#%'*/:=?\\{}[]^\x7F";
/// Stands for a value that only the writer's JVM could render. No real folder has this name, as
/// Java escapes it, so such a file is always looked for.
const UNKNOWN: &str = "?";
const PLAIN_TYPES: [&str; 8] = [
    "STRING", "VARCHAR", "CHAR", "TINYINT", "SMALLINT", "INT", "INTEGER", "BIGINT",
];
/// Up to these precisions a decimal or a timestamp fits its slot.
const COMPACT_DECIMAL: usize = 18;
const COMPACT_TIMESTAMP: usize = 3;

/// How a table names its partitions.
#[derive(Debug, Clone)]
pub struct Partitioning {
    columns: Vec<(String, ColumnType)>,
    default_name: String,
    /// Values go through Java's `toString` instead of SQL's cast.
    legacy: bool,
}

/// `DECIMAL(5, 2) NOT NULL` is the name `DECIMAL` with the arguments 5 and 2.
#[derive(Debug, Clone)]
struct ColumnType {
    name: String,
    arguments: Vec<usize>,
}

impl ColumnType {
    fn parse(sql: &str) -> Self {
        let name = sql.split(|c: char| !c.is_ascii_alphabetic()).next();
        let numbers = sql.split(|c: char| !c.is_ascii_digit());
        Self {
            name: name.unwrap_or_default().to_ascii_uppercase(),
            // No precision is over 38, and a length does not matter here.
            arguments: numbers
                .filter_map(|n| n.parse::<u8>().ok())
                .map(usize::from)
                .collect(),
        }
    }

    fn argument(&self, index: usize, default: usize) -> usize {
        self.arguments.get(index).copied().unwrap_or(default)
    }
}

impl Partitioning {
    pub fn of(schema: &Schema) -> Self {
        let column = |key: &String| {
            (
                key.clone(),
                ColumnType::parse(schema.type_of(key).unwrap_or("")),
            )
        };
        let default_name = schema.option("partition.default-name");
        Self {
            columns: schema.partition_keys.iter().map(column).collect(),
            default_name: default_name.unwrap_or("__DEFAULT_PARTITION__").to_owned(),
            legacy: !schema.option_is("partition.legacy-name", "false"),
        }
    }

    /// `k=v/k=v` for a serialised partition row; empty for a table without partitions.
    pub fn folder(&self, partition: &[u8]) -> String {
        let row = Row::with_arity(partition)
            .ok()
            .filter(|row| row.arity() == self.columns.len());
        let segment = |(index, (name, of)): (usize, &(String, ColumnType))| {
            let value = match row.and_then(|row| self.text(&row, index, of)) {
                Some(text) if text.chars().all(is_java_whitespace) => escape(&self.default_name),
                Some(text) => escape(&text),
                None => UNKNOWN.to_owned(),
            };
            format!("{}={value}", escape(name))
        };
        self.columns
            .iter()
            .enumerate()
            .map(segment)
            .collect::<Vec<_>>()
            .join("/")
    }

    /// Whether some writer could have put at `other` the file that Java puts at `key`. All spell
    /// integers and text without special characters alike.
    pub fn may_respell(&self, key: &str, other: &str) -> bool {
        let is_fixed = |segment: &&str| {
            segment.split_once('=').is_some_and(|(column, value)| {
                let is_plain = |(name, of): &(String, ColumnType)| {
                    name == column && PLAIN_TYPES.contains(&of.name.as_str())
                };
                self.columns.iter().any(is_plain)
                    && value != self.default_name
                    && !value.contains(['%', '?'])
            })
        };
        let mut fixed = key.split('/').filter(is_fixed);
        fixed.all(|segment| other.split('/').any(|theirs| theirs == segment))
    }

    /// Empty for a null; `None` where the text cannot be known.
    fn text(&self, row: &Row, index: usize, of: &ColumnType) -> Option<String> {
        let Some(slot) = row.long(index) else {
            return Some(String::new());
        };
        let variable = || row.variable(index).ok()?;
        Some(match of.name.as_str() {
            "STRING" | "VARCHAR" | "CHAR" => String::from_utf8(variable()?.to_vec()).ok()?,
            "BOOLEAN" => (slot as u8 != 0).to_string(),
            "TINYINT" => (slot as i8).to_string(),
            "SMALLINT" => (slot as i16).to_string(),
            "BIGINT" => slot.to_string(),
            "DATE" if !self.legacy => DateTime::from_timestamp(i64::from(slot as i32) * 86_400, 0)?
                .date_naive()
                .to_string(),
            "TIME" if !self.legacy => cast_time(slot as i32, of.argument(0, 0))?,
            "INT" | "INTEGER" | "DATE" | "TIME" => (slot as i32).to_string(),
            "FLOAT" => java_float(f32::from_bits(slot as u32)),
            "DOUBLE" => java_float(f64::from_bits(slot as u64)),
            "DECIMAL" if of.argument(0, 10) <= COMPACT_DECIMAL => {
                decimal(slot.into(), of.argument(1, 0))
            }
            "DECIMAL" => decimal(big_integer(variable()?)?, of.argument(1, 0)),
            // A cast of a zoned timestamp uses the writer's zone; if that is not UTC, the file is
            // not where this says, and is looked for.
            "TIMESTAMP" => {
                let precision = of.argument(0, 6);
                let time = timestamp(row, slot, precision)?;
                if self.legacy {
                    java_date_time(time)
                } else {
                    cast_timestamp(time, precision)
                }
            }
            _ => return None,
        })
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c < ' ' || ESCAPED.contains(c) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// `Character.isWhitespace`: it adds four separators, and leaves out the no-break spaces.
fn is_java_whitespace(c: char) -> bool {
    let excluded = matches!(c, '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}');
    matches!(c, '\x1C'..='\x1F') || c.is_whitespace() && !excluded
}

/// `Double.toString` since Java 19; before that it now and then had a digit more.
fn java_float(value: impl Into<f64> + Display + LowerExp + Copy) -> String {
    let with_point =
        |digits: &str| format!("{digits}{}", if digits.contains('.') { "" } else { ".0" });
    let magnitude = value.into().abs();
    if magnitude == 0.0 || (1e-3..1e7).contains(&magnitude) {
        return with_point(&value.to_string());
    }
    let scientific = format!("{value:e}");
    match scientific.split_once('e') {
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
        None => scientific.replace("inf", "Infinity"),
    }
}

/// Big-endian two's complement.
fn big_integer(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes
        .split_first()
        .filter(|_| bytes.len() <= size_of::<i128>())?;
    Some(rest.iter().fold(first.cast_signed().into(), |sum, byte| {
        sum << 8 | i128::from(*byte)
    }))
}

fn decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if unscaled < 0 { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    format!("{sign}{whole}{point}{fraction}")
}

/// A fine timestamp keeps its milliseconds in the variable area, and the rest in its slot.
fn timestamp(row: &Row, slot: i64, precision: usize) -> Option<NaiveDateTime> {
    let (millis, nanos) = if precision <= COMPACT_TIMESTAMP {
        (slot, 0)
    } else {
        let millis = row.area(usize::try_from(slot >> 32).ok()?, size_of::<i64>())?;
        (i64::from_le_bytes(*millis.first_chunk()?), slot as u32)
    };
    let time = DateTime::from_timestamp_millis(millis)?.naive_utc();
    time.checked_add_signed(TimeDelta::nanoseconds(nanos.into()))
}

/// `LocalDateTime.toString`: no seconds when they are zero, and fractions in threes.
fn java_date_time(time: NaiveDateTime) -> String {
    let pattern = match (time.second(), time.nanosecond()) {
        (0, 0) => "%Y-%m-%dT%H:%M",
        _ => "%Y-%m-%dT%H:%M:%S%.f",
    };
    time.format(pattern).to_string()
}

fn cast_timestamp(time: NaiveDateTime, precision: usize) -> String {
    let nanos = format!("{:09}", time.nanosecond());
    let kept = nanos
        .trim_end_matches('0')
        .len()
        .max(precision)
        .min(nanos.len());
    let point = if kept > 0 { "." } else { "" };
    format!(
        "{}{point}{}",
        time.format("%Y-%m-%d %H:%M:%S"),
        &nanos[..kept]
    )
}

fn cast_time(millis: i32, precision: usize) -> Option<String> {
    let time = DateTime::from_timestamp_millis(millis.into())?;
    let fraction = format!("{:03}", time.timestamp_subsec_millis());
    let kept = fraction.trim_end_matches('0').len().max(1).min(precision);
    let point = if kept > 0 { "." } else { "" };
    Some(format!(
        "{}{point}{}",
        time.format("%H:%M:%S"),
        &fraction[..kept]
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_read_as_in_java() {
        for (value, java) in [
            (1.0, "1.0"),
            (-0.0, "-0.0"),
            (0.001, "0.001"),
            (0.000_25, "2.5E-4"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (f64::NEG_INFINITY, "-Infinity"),
            (f64::NAN, "NaN"),
        ] {
            assert_eq!(java_float(value), java);
        }
        assert_eq!(java_float(0.1f32), "0.1");
    }
}
