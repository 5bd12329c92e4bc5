//! Reading a catalog, page by page.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, stream};
use lakemirror_aws::{Aws, GlueClient, GlueError};
use lakemirror_engine::{CatalogLocation, Problem, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::patience::{
    ATTEMPTS_IN_OUTAGE, ATTEMPTS_WHILE_BUSY, CONFLICT, NOT_FOUND, attempts_for, pause,
};
use crate::definition::{Definition, Name};

const DATABASES_AT_ONCE: usize = 4;

pub(crate) struct Catalog {
    pub location: CatalogLocation,
    client: GlueClient,
}

/// A listing. Its items are decoded one by one, as a page of wide partitions is large.
pub(crate) struct Pages<'a> {
    catalog: &'a Catalog,
    action: &'static str,
    field: &'static str,
    object: String,
    /// `None` after the last page.
    request: Option<Value>,
}

#[derive(Serialize)]
struct Addressed<'a, R> {
    #[serde(rename = "CatalogId", skip_serializing_if = "Option::is_none")]
    account: Option<&'a str>,
    #[serde(flatten)]
    request: R,
}

pub(super) fn unreadable(object: &str, error: serde_json::Error) -> Problem {
    let cause = format!("the answer is not Glue's: {error}");
    Problem::invalid(
        object,
        cause,
        "Check the endpoint that AWS's settings give for Glue",
    )
}

/// One field of an answer.
pub(super) fn field<T: DeserializeOwned>(
    answer: &[u8],
    name: &str,
    object: &str,
) -> Result<Option<T>> {
    let decode = || {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(answer)?;
        fields
            .get(name)
            .map_or(Ok(None), |it| serde_json::from_str(it.get()))
    };
    decode().map_err(|error| unreadable(object, error))
}

impl Catalog {
    pub fn open(aws: &Aws, location: &CatalogLocation) -> Self {
        Self {
            location: location.clone(),
            client: GlueClient::new(aws, location.region()),
        }
    }

    /// A database or an entry, for messages.
    pub fn url(&self, name: impl std::fmt::Display) -> String {
        format!("{} {name}", self.location)
    }

    /// Repeats what may pass. A repeated write is harmless: it sets the same definition, or is
    /// refused because the first one landed.
    pub(super) async fn call(
        &self,
        action: &'static str,
        request: impl Serialize,
        object: &str,
    ) -> Result<Bytes, GlueError> {
        let account = self.location.account();
        let body =
            serde_json::to_vec(&Addressed { account, request }).map_err(|error| GlueError {
                code: String::new(),
                is_outage: false,
                problem: Problem::unavailable(object, error),
            })?;
        let (body, mut attempt) = (Bytes::from(body), 1);
        loop {
            let error = match self.client.call(action, body.clone(), object).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let attempts = match attempts_for(&error.code) {
                1 if error.is_outage => ATTEMPTS_IN_OUTAGE,
                // An update that names a version must be worked out anew.
                1 if error.code == CONFLICT && action != "UpdateTable" => ATTEMPTS_WHILE_BUSY,
                attempts => attempts,
            };
            if attempt >= attempts {
                return Err(error);
            }
            pause(attempt).await;
            attempt += 1;
        }
    }

    /// `None` only if Glue says that there is none: what is hidden from the caller is an error.
    async fn get(
        &self,
        (action, name): (&'static str, &str),
        request: Value,
        object: &str,
    ) -> Result<Option<Definition>> {
        match self.call(action, request, object).await {
            Ok(answer) => field(&answer, name, object)?.map(Some).ok_or_else(|| {
                unreadable(object, serde::de::Error::custom(format!("it lacks {name}")))
            }),
            Err(error) if error.code == NOT_FOUND => Ok(None),
            Err(error) => Err(error.problem),
        }
    }

    pub async fn database(&self, name: &str) -> Result<Option<Definition>> {
        let request = json!({"Name": name});
        (self.get(("GetDatabase", "Database"), request, &self.url(name))).await
    }

    pub async fn table(&self, entry: &Name) -> Result<Option<Definition>> {
        let request = json!({"DatabaseName": entry.database, "Name": entry.name});
        (self.get(("GetTable", "Table"), request, &self.url(entry))).await
    }

    fn pages(
        &self,
        (action, field): (&'static str, &'static str),
        request: Value,
        object: String,
    ) -> Pages<'_> {
        Pages {
            catalog: self,
            action,
            field,
            object,
            request: Some(request),
        }
    }

    pub fn partitions(&self, entry: &Name) -> Pages<'_> {
        let request =
            json!({"DatabaseName": entry.database, "TableName": entry.name, "MaxResults": 1000});
        self.pages(("GetPartitions", "Partitions"), request, self.url(entry))
    }

    /// But for links to other catalogs.
    pub async fn databases(&self) -> Result<Vec<Definition>> {
        let (request, object) = (json!({"MaxResults": 100}), self.location.to_string());
        let pages = self.pages(("GetDatabases", "DatabaseList"), request, object);
        pages.choose(|it| (!it.is_link()).then_some(it)).await
    }

    /// What `choose` makes of a database's tables.
    pub async fn tables<T>(
        &self,
        database: &str,
        choose: impl Fn(Definition) -> Option<T>,
    ) -> Result<Vec<T>> {
        let request = json!({"DatabaseName": database, "MaxResults": 100});
        let pages = self.pages(("GetTables", "TableList"), request, self.url(database));
        pages.choose(choose).await
    }

    /// The entries that `is_wanted` in the databases that are `searched`. One that cannot be read
    /// is added to `problems`.
    pub async fn search(
        &self,
        searched: impl Fn(&str) -> bool,
        is_wanted: impl Fn(&Name, &Definition) -> bool,
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<Name>> {
        let (databases, is_wanted) = (self.databases().await?, &is_wanted);
        let mut searches = Vec::new();
        for database in databases
            .iter()
            .map(Definition::name)
            .filter(|it| searched(it))
        {
            searches.push(self.tables(database, move |table| {
                let (database, name) = (database.to_owned(), table.name().to_owned());
                Some(Name { database, name }).filter(|it| !table.is_link() && is_wanted(it, &table))
            }));
        }
        let (mut searches, mut found) = (
            stream::iter(searches).buffered(DATABASES_AT_ONCE),
            Vec::new(),
        );
        while let Some(search) = searches.next().await {
            match search {
                Ok(entries) => found.extend(entries),
                Err(problem) => problems.push(problem),
            }
        }
        Ok(found)
    }
}

impl Pages<'_> {
    /// What `choose` makes of the next page's items. A page may be empty without being the last.
    pub async fn next<T>(
        &mut self,
        mut choose: impl FnMut(Definition) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(mut request) = self.request.take() else {
            return Ok(None);
        };
        let answer = self.catalog.call(self.action, &request, &self.object).await;
        let answer = answer.map_err(|error| error.problem)?;
        let mut decode = || {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&answer)?;
            let text = |name: &str| fields.get(name).map_or("null", |it| it.get());
            let items: Option<Vec<&RawValue>> = serde_json::from_str(text(self.field))?;
            let mut chosen = Vec::new();
            for item in items.into_iter().flatten() {
                chosen.extend(choose(serde_json::from_str(item.get())?));
            }
            let token: Option<String> = serde_json::from_str(text("NextToken"))?;
            Ok((chosen, token))
        };
        let (chosen, token) = decode().map_err(|error| unreadable(&self.object, error))?;
        if let Some(token) = token.filter(|it| !it.is_empty()) {
            request["NextToken"] = token.into();
            self.request = Some(request);
        }
        Ok(Some(chosen))
    }

    pub async fn choose<T>(mut self, choose: impl Fn(Definition) -> Option<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        while let Some(page) = self.next(&choose).await? {
            all.extend(page);
        }
        Ok(all)
    }
}
