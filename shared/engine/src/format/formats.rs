//! Choosing among the formats that a binary knows.

use std::sync::Arc;

use crate::format::contract::Format;
use crate::problem::{Problem, Result};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::store::{ListRequest, Page};

/// The formats that a binary knows.
#[derive(Clone)]
pub struct Formats(Vec<Arc<dyn Format>>);

impl Formats {
    pub fn new(formats: Vec<Arc<dyn Format>>) -> Self {
        Self(formats)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Format>> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Result<&Arc<dyn Format>> {
        self.iter()
            .find(|format| format.name() == name)
            .ok_or_else(|| {
                Problem::invalid(
                    format!("`{name}`"),
                    "this release knows no such table format",
                    "Upgrade lakemirror",
                )
            })
    }

    /// Whether the deletion of `object` should wake a table.
    pub fn deletion_wakes(&self, object: &Location) -> bool {
        let format = self
            .table_of(object)
            .and_then(|(name, _)| self.named(name).ok());
        format.is_some_and(|format| !format.is_routine_deletion(object.path()))
    }

    /// The format and location of the table that an event for `object` should wake.
    pub fn table_of(&self, object: &Location) -> Option<(&'static str, Location)> {
        if crate::storage::reserved::is_reserved(object.path()) {
            return None;
        }
        self.iter().find_map(|format| {
            Some((
                format.name(),
                object.with_path(format.table_of(object.path())?),
            ))
        })
    }

    /// `location`, or its table if it points into a metadata folder.
    pub fn step_out_of_metadata(&self, location: &Location) -> Location {
        let table = self
            .iter()
            .find_map(|format| format.enclosing_table(location.path()));
        location.with_path(table.unwrap_or(location.path()))
    }

    /// The format of the table in `folder`, given the first page of its delimited listing.
    pub async fn detect(&self, folder: &Reader, first_page: &Page) -> Result<Option<&'static str>> {
        Ok(self.claimants(folder, first_page).await?.first().copied())
    }

    /// As [`Formats::detect`], for a folder that has not been listed.
    pub(crate) async fn detect_in(&self, folder: &Reader) -> Result<Option<&'static str>> {
        let page = folder.full_page(&ListRequest::delimited("")).await?;
        self.detect(folder, &page).await
    }

    /// The formats that take `folder` for a table of theirs. Mere beginnings or remains of a table
    /// do not count beside an established one.
    pub(crate) async fn claimants(
        &self,
        folder: &Reader,
        first_page: &Page,
    ) -> Result<Vec<&'static str>> {
        let mut claimants = Vec::new();
        for format in &self.0 {
            if format.is_table(folder, first_page).await? {
                claimants.push(format);
            }
        }
        let mut established = Vec::new();
        for format in &claimants {
            if claimants.len() == 1 || format.is_established(folder).await? {
                established.push(format.name());
            }
        }
        if established.is_empty() {
            established.extend(claimants.first().map(|format| format.name()));
        }
        Ok(established)
    }
}
