//! Locations as people type them, reduced to one spelling.

use std::path::{Path, PathBuf};

use lakemirror_engine::{Formats, Location, Problem, Result};

pub fn resolve(text: &str, formats: &Formats) -> Result<Location> {
    let written = Location::parse_in(&with_azure_account(text), Some("/"))?;
    if written.bucket().is_some() {
        return Ok(formats.step_out_of_metadata(&written));
    }
    let is_url = text
        .get(..6)
        .is_some_and(|it| it.eq_ignore_ascii_case("file:/"));
    // The file system, not the text, decides where `link/..` leads.
    let mut path = match is_url {
        true => PathBuf::from(written.to_string()),
        false => std::path::absolute(text).map_err(|error| {
            let cause = format!("the working folder cannot be read: {error}");
            Problem::invalid(format!("`{text}`"), cause, "Give an absolute path")
        })?,
    };
    // A metadata folder may itself be a link, so step out of it first.
    let unresolved = folder(&path)?;
    let table = formats.step_out_of_metadata(&unresolved);
    if table != unresolved {
        path = table.to_string().into();
    }
    Ok(formats.step_out_of_metadata(&lakemirror_local::real_location(&path)?))
}

/// `az://container/prefix` is in the account that the environment names.
fn with_azure_account(text: &str) -> String {
    let completed = text.split_once("://").and_then(|(scheme, rest)| {
        let (container, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_short = matches!(scheme, "az" | "abfs" | "abfss") && !container.contains('@');
        let account = lakemirror_blobs::default_azure_account().filter(|_| is_short)?;
        Some(format!("{scheme}://{container}@{account}/{path}"))
    });
    completed.unwrap_or_else(|| text.to_owned())
}

fn folder(path: &Path) -> Result<Location> {
    let not_text =
        || Problem::invalid(path.display(), "the path is not UTF-8", "Rename the folder");
    Location::parse(path.to_str().ok_or_else(not_text)?)
}
