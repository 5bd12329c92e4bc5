//! Finding tables for a command, and telling the user what could not be searched or found.

use lakemirror_engine::fleet::Survey;
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{Location, Problem, Subscription, Table};

use crate::app::App;
use crate::exit::{Failure, Result};
use crate::flags::Globs;

pub const ANY_TABLE: &str = "Hudi or Paimon table";

/// `records` are all that the state holds.
pub async fn survey(
    app: &App,
    records: &[TableRecord],
    subscription: &Subscription,
) -> Result<Survey> {
    let survey = app.stateless.survey(subscription, records).await?;
    for problem in &survey.unsearched {
        app.output.warning(format_args!(
            "not searched for tables that the source has lost: {problem}"
        ));
    }
    Ok(survey)
}

/// The tables at or under a mirror's root. Folders that cannot be searched are printed, and make
/// the second value false.
pub async fn mirrored_tables(
    app: &App,
    root: &Location,
    filter: &Filter,
) -> Result<(Vec<Table>, bool)> {
    let found = app.stateless.tables_in_mirror(root, filter).await?;
    found.problems.iter().for_each(|it| app.output.error(it));
    Ok((found.tables, found.problems.is_empty()))
}

/// As [`mirrored_tables`], for a command that has nothing to do without one.
pub async fn required_tables(
    app: &App,
    root: &Location,
    globs: &Globs,
) -> Result<(Vec<Table>, bool)> {
    let (tables, is_searched) = mirrored_tables(app, root, &globs.filter()?).await?;
    match tables.is_empty() {
        true => Err(no_tables(root, globs)),
        false => Ok((tables, is_searched)),
    }
}

pub fn no_tables(root: &Location, globs: &Globs) -> Failure {
    nothing_found(root, "mirrored table", globs.are_given()).into()
}

/// `what` is the kind of table that was looked for.
pub fn nothing_found(root: impl std::fmt::Display, what: &str, has_globs: bool) -> Problem {
    match has_globs {
        false => Problem::invalid(
            root,
            format!("no {what} was found there"),
            "Give a table's own folder or prefix, or one above tables",
        ),
        true => Problem::invalid(
            root,
            format!("no {what} there passes --include and --exclude"),
            "Write the globs for a table's path under this location, such as `sales/*`",
        ),
    }
}
