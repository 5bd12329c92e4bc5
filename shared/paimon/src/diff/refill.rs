//! The two operations in the middle of which a healthy table has lost its records.

use lakemirror_engine::Result;
use lakemirror_engine::reader::read_all;

use crate::names::{BRANCHES, Branch, Chain, Item, Name};
use crate::records::Records;

/// Whether damage at the location `damaged` may be the middle of an operation that empties a
/// branch to fill it again, and what it would be filled from is there.
///
/// `RollbackHelper` deletes every snapshot before it makes one of an expired tag.
/// `FileSystemBranchManager.fastForward` deletes LATEST, snapshots and schemas, and then copies the
/// branch's, its LATEST among them.
pub async fn may_be_refilled(
    source: &mut Records<'_>,
    mirror: &Records<'_>,
    damaged: &str,
) -> Result<bool> {
    let branches_url = source.reader.url(BRANCHES.trim_end_matches('/'));
    let concerns_main = !damaged.starts_with(&format!("{branches_url}/"));
    let latest = source.hint(&Branch::Main.name(Item::Latest(Chain::Snapshots)));
    let is_emptied = |branch: &Branch| {
        source.newest_snapshot(branch).is_none() && mirror.newest_snapshot(branch).is_some()
    };
    let is_origin = |name: &Name| match name.item {
        Item::Tag(_) => is_emptied(&name.branch),
        Item::Numbered(Chain::Snapshots, id) if name.branch != Branch::Main => {
            concerns_main
                && latest.is_none_or(|latest| latest == id)
                && source.newest_snapshot(&name.branch).as_ref() == Some(name)
        }
        _ => false,
    };
    let origins: Vec<Name> = source.names().filter(|it| is_origin(it)).cloned().collect();
    source.load(origins.clone()).await?;
    let lists: Vec<_> = source
        .roots(&origins)
        .iter()
        .map(|it| it.delta_list())
        .collect();
    let inside = lists.iter().filter(|list| !list.external);
    let found = read_all(inside.map(|list| source.reader.head(&list.key))).await?;
    Ok(found.iter().any(Option::is_some))
}
