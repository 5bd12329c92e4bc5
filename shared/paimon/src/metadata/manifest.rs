//! Manifest lists, manifests and index manifests. Fields that older writers lack are optional.

use lakemirror_avro::{Malformed, Record};
use lakemirror_paimon_split::{DataFile, Stats};

use super::{DecodeError, damaged};

/// A row of a manifest list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManifestName {
    pub name: String,
    pub size: u64,
    /// Sidecars, which lie beside the manifest.
    pub extra_files: Vec<String>,
}

/// A row of a manifest: a data file that a commit added or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub added: bool,
    pub partition: Vec<u8>,
    pub bucket: i32,
    pub total_buckets: i32,
    pub file: DataFile,
}

/// A row of an index manifest: a file of deletion vectors, or a hash or global index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IndexEntry {
    pub added: bool,
    pub partition: Vec<u8>,
    pub bucket: i32,
    pub name: String,
    pub size: u64,
    pub external_path: Option<String>,
    /// It has `_GLOBAL_INDEX`: a global index, or a secondary index of a primary-key table.
    pub global: bool,
    pub deletion_ranges: Vec<DeletionRange>,
}

/// The part of an index file that holds one data file's deletion vector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeletionRange {
    pub data_file: String,
    pub offset: i64,
    pub length: i64,
    pub cardinality: Option<i64>,
}

pub fn decode_list(bytes: &[u8]) -> Result<Vec<ManifestName>, DecodeError> {
    let rows = decode_counted_list(bytes)?.into_iter();
    Ok(rows.map(|(name, _)| name).collect())
}

/// Each manifest with the number of its entries.
pub(crate) fn decode_counted_list(bytes: &[u8]) -> Result<Vec<(ManifestName, u64)>, DecodeError> {
    read_records(bytes, |row| {
        let name = ManifestName {
            name: row.get("_FILE_NAME")?,
            size: row.get("_FILE_SIZE")?,
            extra_files: row.optional("_EXTRA_FILES")?.unwrap_or_default(),
        };
        let count = |field| row.optional::<u64>(field).ok().flatten().unwrap_or(0);
        let entries = count("_NUM_ADDED_FILES").saturating_add(count("_NUM_DELETED_FILES"));
        Ok((name, entries))
    })
}

pub fn decode_manifest(bytes: &[u8]) -> Result<Vec<Entry>, DecodeError> {
    map_manifest(bytes, |entry| entry)
}

/// Holds one entry at a time, besides what `convert` makes of each.
pub(crate) fn map_manifest<T>(
    bytes: &[u8],
    convert: impl Fn(Entry) -> T,
) -> Result<Vec<T>, DecodeError> {
    read_records(bytes, |row| {
        Ok(convert(Entry {
            added: is_added(row)?,
            partition: bytes_of(row, "_PARTITION")?,
            bucket: row.get("_BUCKET")?,
            total_buckets: row.get("_TOTAL_BUCKETS")?,
            file: data_file(row.get("_FILE")?)?,
        }))
    })
}

pub fn decode_index_manifest(bytes: &[u8]) -> Result<Vec<IndexEntry>, DecodeError> {
    read_records(bytes, |row| {
        let ranges: Option<Vec<Option<&Record>>> = row.optional("_DELETIONS_VECTORS_RANGES")?;
        let ranges = ranges.into_iter().flatten().flatten();
        Ok(IndexEntry {
            added: is_added(row)?,
            partition: bytes_of(row, "_PARTITION")?,
            bucket: row.get("_BUCKET")?,
            name: row.get("_FILE_NAME")?,
            size: row.get("_FILE_SIZE")?,
            external_path: row.optional("_EXTERNAL_PATH")?,
            global: row.optional::<&Record>("_GLOBAL_INDEX")?.is_some(),
            deletion_ranges: ranges.map(deletion_range).collect::<Result<_, _>>()?,
        })
    })
}

fn read_records<T>(
    bytes: &[u8],
    convert: impl Fn(&Record) -> Result<T, Malformed>,
) -> Result<Vec<T>, DecodeError> {
    match bytes {
        [b'O', b'b', b'j', 1, ..] => lakemirror_avro::read_records(bytes, convert).map_err(damaged),
        [b'O', b'R', b'C', ..] => Err(DecodeError::NotAvro("ORC")),
        [b'P', b'A', b'R', b'1', ..] => Err(DecodeError::NotAvro("Parquet")),
        _ => Err(damaged("it is not an Avro file")),
    }
}

fn is_added(row: &Record) -> Result<bool, Malformed> {
    match row.get::<i64>("_KIND")? {
        0 => Ok(true),
        1 => Ok(false),
        other => Err(Malformed(format!(
            "_KIND is {other}, neither add nor delete"
        ))),
    }
}

fn bytes_of(row: &Record, name: &str) -> Result<Vec<u8>, Malformed> {
    row.get(name).map(<[u8]>::to_vec)
}

fn data_file(row: &Record) -> Result<DataFile, Malformed> {
    Ok(DataFile {
        name: row.get("_FILE_NAME")?,
        size: row.get("_FILE_SIZE")?,
        row_count: row.get("_ROW_COUNT")?,
        min_key: bytes_of(row, "_MIN_KEY")?,
        max_key: bytes_of(row, "_MAX_KEY")?,
        key_stats: stats(row.get("_KEY_STATS")?)?,
        value_stats: stats(row.get("_VALUE_STATS")?)?,
        min_sequence: row.get("_MIN_SEQUENCE_NUMBER")?,
        max_sequence: row.get("_MAX_SEQUENCE_NUMBER")?,
        schema_id: row.get("_SCHEMA_ID")?,
        level: row.get("_LEVEL")?,
        extra_files: row.optional("_EXTRA_FILES")?.unwrap_or_default(),
        creation_millis: row.optional("_CREATION_TIME")?,
        deleted_row_count: row.optional("_DELETE_ROW_COUNT")?,
        embedded_index: row.optional("_EMBEDDED_FILE_INDEX")?.map(<[u8]>::to_vec),
        source: row.optional("_FILE_SOURCE")?,
        value_stats_columns: row.optional("_VALUE_STATS_COLS")?,
        external_path: row.optional("_EXTERNAL_PATH")?,
        first_row_id: row.optional("_FIRST_ROW_ID")?,
        write_columns: row.optional("_WRITE_COLS")?,
        write_column_sequences: row.optional("_WRITE_COLS_SEQUENCES")?,
    })
}

fn stats(row: &Record) -> Result<Stats, Malformed> {
    Ok(Stats {
        min_values: bytes_of(row, "_MIN_VALUES")?,
        max_values: bytes_of(row, "_MAX_VALUES")?,
        // Java reads a split's null counts without looking at their null bit.
        null_counts: Some(row.optional("_NULL_COUNTS")?.unwrap_or_default()),
    })
}

fn deletion_range(row: &Record) -> Result<DeletionRange, Malformed> {
    Ok(DeletionRange {
        data_file: row.get("f0")?,
        offset: row.get("f1")?,
        length: row.get("f2")?,
        cardinality: row.optional("_CARDINALITY")?,
    })
}
