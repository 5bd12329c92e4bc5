//! Writing partitions. Glue reports a failed one inside a successful answer.

use futures::{StreamExt, TryStreamExt, stream};
use lakemirror_engine::{Problem, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::editor::{Editor, Writing};
use super::patience::{
    ALREADY_EXISTS, ATTEMPTS_WHILE_BUSY, CONFLICT, NOT_FOUND, attempts_for, pause,
};
use super::reading::field;
use crate::definition::{Definition, Name};

/// Glue's limit.
const BATCH: usize = 100;
const REQUESTS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batch {
    Create,
    Update,
}

/// A partition that is ready to be sent, in a fraction of its definition's memory.
#[derive(Serialize)]
pub(crate) struct Input {
    #[serde(rename = "PartitionValueList")]
    values: Vec<String>,
    #[serde(rename = "PartitionInput")]
    json: Box<RawValue>,
}

impl Input {
    pub fn of(partition: &Definition) -> Self {
        Self {
            values: partition.values(),
            // Only a map with other keys than strings fails.
            json: to_raw_value(partition).unwrap_or_default(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Request<'a> {
    database_name: &'a str,
    table_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_input_list: Option<Vec<&'a RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entries: Option<&'a [&'a Input]>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refused {
    #[serde(alias = "PartitionValueList")]
    partition_values: Vec<String>,
    #[serde(default)]
    error_detail: Detail,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Detail {
    error_code: String,
    error_message: String,
}

impl Editor {
    /// Adds those that were written to `written`. Returns the problem of one that Glue refused,
    /// which stops no other; the error is that of a whole request.
    pub async fn write_partitions(
        &self,
        entry: &Name,
        (batch, inputs): (Batch, &[Input]),
        written: &mut usize,
    ) -> Result<Option<Problem>> {
        let sends: Vec<_> = (inputs.chunks(BATCH).map(|it| self.send(entry, batch, it))).collect();
        let mut sends = stream::iter(sends).buffer_unordered(REQUESTS_AT_ONCE);
        let mut first = None;
        while let Some((count, problem)) = sends.try_next().await? {
            *written += count;
            first = first.or(problem);
        }
        Ok(first)
    }

    async fn send(
        &self,
        entry: &Name,
        batch: Batch,
        inputs: &[Input],
    ) -> Result<(usize, Option<Problem>)> {
        if self.writing == Writing::DryRun {
            return Ok((inputs.len(), None));
        }
        // Whoever made or dropped the partition meanwhile came later than what was read.
        let (action, moot) = match batch {
            Batch::Create => ("BatchCreatePartition", ALREADY_EXISTS),
            Batch::Update => ("BatchUpdatePartition", NOT_FOUND),
        };
        let (object, mut left) = (self.catalog.url(entry), Vec::from_iter(inputs));
        let (mut written, mut problem) = (0, None);
        for attempt in 1.. {
            let request = Request {
                database_name: &entry.database,
                table_name: &entry.name,
                partition_input_list: (batch == Batch::Create)
                    .then(|| left.iter().map(|it| &*it.json).collect()),
                entries: (batch == Batch::Update).then_some(&left),
            };
            let answer = self.catalog.call(action, request, &object).await;
            let answer = answer.map_err(|error| error.problem)?;
            let refused: Vec<Refused> = field(&answer, "Errors", &object)?.unwrap_or_default();
            written += left.len().saturating_sub(refused.len());
            let mut again = Vec::new();
            for Refused {
                partition_values,
                error_detail,
            } in refused
            {
                let Detail {
                    error_code,
                    error_message,
                } = error_detail;
                let attempts = match error_code.as_str() {
                    code if code == moot => continue,
                    CONFLICT => ATTEMPTS_WHILE_BUSY,
                    code => attempts_for(code),
                };
                match left.iter().find(|it| it.values == partition_values) {
                    Some(input) if attempt < attempts => again.push(*input),
                    _ => {
                        problem = problem.or(Some(Problem::invalid(
                            format!("{object} partition {}", partition_values.join("/")),
                            format!(
                                "glue:{action} failed: {error_code}: {}",
                                error_message.trim_end_matches('.')
                            ),
                            "Mend or drop that partition, and run the command again",
                        )))
                    }
                }
            }
            left = again;
            if left.is_empty() {
                break;
            }
            pause(attempt).await;
        }
        Ok((written, problem))
    }

    pub async fn delete_partitions(
        &self,
        entry: &Name,
        partitions: impl Iterator<Item = Vec<String>>,
        deleted: &mut usize,
    ) -> Result<()> {
        let object = self.catalog.url(entry);
        let deletes = stream::iter(partitions).map(|values| {
            let request = json!({"DatabaseName": entry.database, "TableName": entry.name, "PartitionValues": values});
            self.delete("DeletePartition", request, &object)
        });
        let mut deletes = deletes.buffer_unordered(REQUESTS_AT_ONCE);
        while deletes.try_next().await?.is_some() {
            *deleted += 1;
        }
        Ok(())
    }
}
