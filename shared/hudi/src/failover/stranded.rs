//! The commits that a former source made and its promoted replica never got.

use std::collections::BTreeMap;

use lakemirror_engine::promotion::Commit;
use lakemirror_engine::{Problem, Reader, Result};

use super::facts::commit;
use crate::table::archive_search::{ArchiveSearch, archived_among};
use crate::table::layout::{Layout, PROPERTIES};
use crate::table::listing::{Listed, list_archives};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Instant, Timeline};

pub(crate) async fn stranded(former: &Reader, promoted: &Reader) -> Result<Vec<Commit>> {
    let promoted = TableState::load(promoted, TableRole::Data)
        .await?
        .map_err(|cause| {
            Problem::invalid(
                promoted.url(PROPERTIES),
                cause,
                "Put the file back in the promoted table",
            )
        })?;
    let mut commits: BTreeMap<String, Commit> = BTreeMap::new();
    let mut add_active = |timeline: &Timeline| {
        let writes = timeline.iter().filter(|it| it.id.action.is_write());
        commits.extend(
            writes
                .filter_map(Instant::completed)
                .map(|file| (file.name.requested.clone(), commit(file))),
        );
    };
    let mut history = ArchiveSearch::new(former);
    match TableState::load(former, TableRole::Data).await? {
        Ok(former) => {
            add_active(former.timeline());
            history
                .read(&own_history(&former, &promoted).await?)
                .await?;
        }
        // What is left of it tells as much as can be known.
        Err(_) => {
            for layout in [Layout::default_v1(), Layout::default_v2()] {
                add_active(&Listed::read(former, &layout).await?.timeline);
            }
        }
    }
    for (id, action) in history
        .contents
        .archived
        .into_iter()
        .filter(|(_, action)| action.is_write())
    {
        let action = action.name().to_owned();
        commits.entry(id.clone()).or_insert(Commit {
            id,
            action,
            time: None,
        });
    }
    commits.retain(|time, _| !promoted.timeline().has_completed_at(time));

    let times: Vec<String> = commits.keys().cloned().collect();
    let archived = archived_among(&promoted, &times.iter().map(String::as_str).collect()).await?;
    commits.retain(|time, _| !archived.contains(time.as_str()));
    Ok(commits.into_values().collect())
}

/// The history files of `former` that `promoted` has no copy of. Both go on numbering alike.
async fn own_history(former: &TableState, promoted: &TableState) -> Result<Vec<String>> {
    let sizes = async |table: &TableState| -> Result<BTreeMap<String, u64>> {
        let archives = list_archives(&table.reader, table.layout()).await?;
        let files = archives.iter().chain(table.listed.history_files.values());
        Ok(files.map(|it| (it.key.clone(), it.size)).collect())
    };
    let (ours, theirs) = (sizes(former).await?, sizes(promoted).await?);
    let mut keys = former.archive_keys().await?.unwrap_or_default();
    keys.retain(|key| ours.get(key) != theirs.get(key));
    Ok(keys)
}
