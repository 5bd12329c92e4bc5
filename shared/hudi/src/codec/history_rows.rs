//! V2 history files: parquet, one row for each completed instant.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lakemirror_engine::Spooled;
use parquet::basic::Compression;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use lakemirror_avro::Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub requested: &'a str,
    pub completion: Option<&'a str>,
    pub action: &'a str,
    /// The completed file's bytes, if they were asked for and there are any.
    pub metadata: Option<&'a [u8]>,
}

/// Visits every row. `wants_metadata` gets the requested time and the action; the metadata
/// column, which is nearly all of the file, is decoded only as far as it says yes.
pub fn read(
    file: Spooled,
    wants_metadata: &dyn Fn(&str, &str) -> bool,
    visit: &mut dyn FnMut(Row<'_>),
) -> Result<(), Malformed> {
    let read = || match file {
        Spooled::Memory(bytes) => {
            read_rows(&SerializedFileReader::new(bytes)?, wants_metadata, visit)
        }
        Spooled::Disk(file) => read_rows(&SerializedFileReader::new(file)?, wants_metadata, visit),
    };
    // The parquet crate asserts on some damaged pages.
    let read = catch_unwind(AssertUnwindSafe(read))
        .map_err(|_| Malformed::new("its pages are damaged"))?;
    read.map_err(Malformed::new)
}

fn read_rows(
    file: &dyn FileReader,
    wants_metadata: &dyn Fn(&str, &str) -> bool,
    visit: &mut dyn FnMut(Row<'_>),
) -> Result<(), ParquetError> {
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let mut columns = group.metadata().columns().iter();
        if columns.any(|column| column.compression() == Compression::LZO) {
            let cause = "it is compressed with LZO, the one codec that lakemirror cannot read";
            return Err(ParquetError::General(cause.to_owned()));
        }
        let open = |name| Column::open(group.as_ref(), name);
        let (mut times, mut completions) = (open("instantTime")?, open("completionTime")?);
        let (mut actions, mut contents) = (open("action")?, open("metadata")?);
        let mut passed_over = 0;
        for _ in 0..group.metadata().num_rows() {
            let (time, completion, action) = (times.next()?, completions.next()?, actions.next()?);
            let (Some(time), Some(action)) = (time, action) else {
                passed_over += 1;
                continue;
            };
            let (requested, action) = (time.as_utf8()?, action.as_utf8()?);
            let mut metadata = None;
            if wants_metadata(requested, action) {
                contents
                    .reader
                    .skip_records(std::mem::take(&mut passed_over))?;
                metadata = contents.next()?;
            } else {
                passed_over += 1;
            }
            visit(Row {
                requested,
                completion: completion.as_ref().map(ByteArray::as_utf8).transpose()?,
                action,
                metadata: metadata.as_ref().map(ByteArray::data),
            });
        }
    }
    Ok(())
}

struct Column {
    reader: ColumnReaderImpl<ByteArrayType>,
    levels: Vec<i16>,
    values: Vec<ByteArray>,
}

impl Column {
    fn open(group: &dyn RowGroupReader, name: &str) -> Result<Self, ParquetError> {
        let columns = group.metadata().columns();
        let index = columns
            .iter()
            .position(|column| column.column_descr().name() == name);
        match index
            .map(|index| group.get_column_reader(index))
            .transpose()?
        {
            Some(ColumnReader::ByteArrayColumnReader(reader)) => Ok(Self {
                reader,
                levels: Vec::new(),
                values: Vec::new(),
            }),
            _ => Err(ParquetError::General(format!("it has no column {name}"))),
        }
    }

    fn next(&mut self) -> Result<Option<ByteArray>, ParquetError> {
        self.levels.clear();
        match self
            .reader
            .read_records(1, Some(&mut self.levels), None, &mut self.values)?
        {
            (0, ..) => Err(ParquetError::EOF("a column is cut short".to_owned())),
            _ => Ok(self.values.pop()),
        }
    }
}
