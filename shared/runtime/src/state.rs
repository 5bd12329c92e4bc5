//! Where leases and checkpoints are kept: a SQLite file or a DynamoDB table.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use lakemirror_aws::{Aws, DynamoState};
use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::{Result, StateStore};
use lakemirror_local::SqliteState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateLocation {
    File(PathBuf),
    DynamoDb(String),
}

impl StateLocation {
    /// Makes the file if there is none.
    pub async fn open(&self, aws: &Aws) -> Result<Arc<dyn StateStore>> {
        Ok(match self {
            Self::File(path) => Arc::new(SqliteState::open(path).await?),
            Self::DynamoDb(table) => Arc::new(DynamoState::new(aws, table)),
        })
    }

    /// A missing file reads as empty, and is not made.
    pub async fn open_to_read(&self, aws: &Aws) -> Result<Arc<dyn StateStore>> {
        match self {
            Self::File(path) if matches!(path.try_exists(), Ok(false)) => {
                Ok(Arc::new(MemoryState::default()))
            }
            _ => self.open(aws).await,
        }
    }
}

impl FromStr for StateLocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("dynamodb", table)) if !table.trim_matches('/').is_empty() => {
                Ok(Self::DynamoDb(table.trim_matches('/').to_owned()))
            }
            Some(("file", path)) if path.starts_with('/') => Ok(Self::File(path.into())),
            None => (std::path::absolute(text).map(Self::File)).map_err(|error| error.to_string()),
            Some(_) => Err("give a file or dynamodb://TABLE".to_owned()),
        }
    }
}

impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::DynamoDb(table) => write!(f, "dynamodb://{table}"),
        }
    }
}
