//! Writing databases and tables.

use lakemirror_aws::Aws;
use lakemirror_engine::{CatalogLocation, Problem, Result};
use serde_json::{Value, json};

use super::patience::{ALREADY_EXISTS, CONFLICT, NOT_FOUND, pause};
use super::reading::Catalog;
use crate::definition::{Definition, Name};

const ATTEMPTS_AGAINST_WRITERS: u32 = 8;

/// Whether a catalog is changed, or only the changes are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writing {
    ForReal,
    DryRun,
}

pub(crate) struct Editor {
    pub catalog: Catalog,
    pub(super) writing: Writing,
}

#[must_use]
pub(crate) enum Written<T = ()> {
    Done(T),
    /// Somebody else changed the entry after it was read.
    Overtaken,
}

/// Repeats `work`, which reads an entry and writes it, until nobody comes in between.
pub(crate) async fn until_settled<T>(
    object: &str,
    mut work: impl AsyncFnMut() -> Result<Written<T>>,
) -> Result<T> {
    for attempt in 1..=ATTEMPTS_AGAINST_WRITERS {
        match work().await? {
            Written::Done(done) => return Ok(done),
            Written::Overtaken => pause(attempt).await,
        }
    }
    let remedy = "Stop the job that syncs it, and run the command again";
    Err(Problem::refused(
        object,
        "something else keeps changing it",
        remedy,
    ))
}

impl Editor {
    pub fn open(aws: &Aws, location: &CatalogLocation, writing: Writing) -> Self {
        let catalog = Catalog::open(aws, location);
        Self { catalog, writing }
    }

    /// It is overtaken if Glue answers with one of `races`.
    pub(super) async fn write(
        &self,
        action: &'static str,
        request: Value,
        object: &str,
        races: &[&str],
    ) -> Result<Written> {
        if self.writing == Writing::DryRun {
            return Ok(Written::Done(()));
        }
        match self.catalog.call(action, request, object).await {
            Ok(_) => Ok(Written::Done(())),
            Err(error) if races.contains(&error.code.as_str()) => Ok(Written::Overtaken),
            Err(error) => Err(error.problem),
        }
    }

    /// What is gone already counts as deleted.
    pub(super) async fn delete(
        &self,
        action: &'static str,
        request: Value,
        object: &str,
    ) -> Result<()> {
        self.write(action, request, object, &[NOT_FOUND])
            .await
            .map(drop)
    }

    pub async fn create_database(&self, database: &Definition) -> Result<Written> {
        let (request, object) = (
            json!({"DatabaseInput": database}),
            self.catalog.url(database.name()),
        );
        (self.write("CreateDatabase", request, &object, &[ALREADY_EXISTS])).await
    }

    pub async fn update_database(&self, database: &Definition) -> Result<Written> {
        let request = json!({"Name": database.name(), "DatabaseInput": database});
        let object = self.catalog.url(database.name());
        (self.write("UpdateDatabase", request, &object, &[NOT_FOUND])).await
    }

    pub async fn delete_database(&self, name: &str) -> Result<()> {
        (self.delete(
            "DeleteDatabase",
            json!({"Name": name}),
            &self.catalog.url(name),
        ))
        .await
    }

    pub async fn create_table(&self, entry: &Name, table: &Definition) -> Result<Written> {
        let request = json!({"DatabaseName": entry.database, "TableInput": table});
        (self.write(
            "CreateTable",
            request,
            &self.catalog.url(entry),
            &[ALREADY_EXISTS],
        ))
        .await
    }

    /// Only if it still has `version`. Glue caps the versions that it keeps, so none is archived.
    pub async fn update_table(
        &self,
        entry: &Name,
        table: &Definition,
        version: Option<&Value>,
    ) -> Result<Written> {
        let mut request =
            json!({"DatabaseName": entry.database, "TableInput": table, "SkipArchive": true});
        if let Some(version) = version {
            request["VersionId"] = version.clone();
        }
        (self.write(
            "UpdateTable",
            request,
            &self.catalog.url(entry),
            &[CONFLICT, NOT_FOUND],
        ))
        .await
    }

    pub async fn delete_table(&self, entry: &Name) -> Result<()> {
        let request = json!({"DatabaseName": entry.database, "Name": entry.name});
        (self.delete("DeleteTable", request, &self.catalog.url(entry))).await
    }
}
