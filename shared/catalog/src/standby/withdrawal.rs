//! Taking out of a catalog what was registered for a mirror that is about to be deleted.

use lakemirror_aws::Aws;
use lakemirror_engine::{CatalogLocation, Location, Result};

use crate::definition::{Definition, Name};
use crate::glue::{Editor, Writing};
use crate::places::Root;

/// In the databases whose names have `prefix`, drops the entries that lie under `mirror`, and
/// then each database that was made for a mirror and is empty.
pub async fn withdraw(
    aws: &Aws,
    catalog: &CatalogLocation,
    prefix: &str,
    mirror: &Location,
) -> Result<()> {
    let (editor, root) = (
        Editor::open(aws, catalog, Writing::ForReal),
        Root::new(mirror),
    );
    for database in editor.catalog.databases().await? {
        if !database.name().starts_with(prefix) {
            continue;
        }
        let judge = |table: Definition| {
            let is_inside = table.roots().any(|it| root.path_to(&it).is_some());
            Some((table.name().to_owned(), is_inside))
        };
        let tables = editor.catalog.tables(database.name(), judge).await?;
        for (name, _) in tables.iter().filter(|(_, is_inside)| *is_inside) {
            let (database, name) = (database.name().to_owned(), name.clone());
            editor.delete_table(&Name { database, name }).await?;
        }
        if database.mark().is_some() && tables.iter().all(|(_, is_inside)| *is_inside) {
            editor.delete_database(database.name()).await?;
        }
    }
    Ok(())
}
