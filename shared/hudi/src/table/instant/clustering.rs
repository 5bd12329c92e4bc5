//! Telling a pending clustering from an overwrite.

use lakemirror_engine::{Reader, Result};

use super::read::walk_file;
use crate::table::timeline::{Action, Instant};

/// Layout V1 calls it a replacecommit, as it does an overwrite.
pub(crate) async fn is_clustering(table: &Reader, instant: &Instant) -> Result<bool> {
    let mut is_clustering = instant
        .pending()
        .any(|file| file.name.action == Action::Clustering);
    if let Some(plan) = instant.plan().filter(|_| !is_clustering) {
        let _ = walk_file(table, &plan.object.key, |path, _| {
            is_clustering |= path.first() == Some(&"clusteringPlan");
        })
        .await?;
    }
    Ok(is_clustering)
}
