//! Making a standby entry's partitions those of the original that the replica has.

use std::collections::BTreeMap;

use lakemirror_engine::{Reader, Result};

use super::copies::Standby;
use crate::definition::{Definition, Name};
use crate::folders::Folders;
use crate::glue::{Batch, Input};
use crate::places::Root;
use crate::report::{Outcome, Report};

pub(super) struct Copying {
    /// The replica's.
    pub files: Reader,
    pub has_folders: bool,
}

/// A partition of the original, moved.
struct Wanted {
    values: Vec<String>,
    /// Its folder under the replica; `None` if it lies elsewhere.
    path: Option<String>,
    /// `None` if the standby has it so.
    write: Option<(Batch, Input)>,
}

impl Standby<'_> {
    /// It holds one page of the original's partitions, and a digest of each of the standby's.
    pub(super) async fn copy_partitions(
        &self,
        entry: &Name,
        copying: Copying,
        report: &mut Report,
    ) -> Result<()> {
        let (name, counts) = (&report.entry, &mut report.partitions);
        let mut unmatched: BTreeMap<Vec<String>, u64> = BTreeMap::new();
        if report.result != Outcome::Created {
            let digest = |it: Definition| Some((it.values(), it.digest()));
            unmatched.extend(self.to.catalog.partitions(name).choose(digest).await?);
        }
        let root = Root::new(&copying.files.location());
        let (mut pages, mut folders) = (self.from.partitions(entry), Folders::new(&copying.files));
        let mut refused = None;
        loop {
            let page = pages.next(|mut partition| {
                partition.relocate(&self.relocation);
                let values = partition.values();
                let batch = match unmatched.get(&values) {
                    Some(digest) => (*digest != partition.digest()).then_some(Batch::Update),
                    None => Some(Batch::Create),
                };
                let folder = partition.folder().filter(|_| copying.has_folders);
                Some(Wanted {
                    values,
                    path: folder.map_or(Some(String::new()), |it| root.path_to(it)),
                    write: batch.map(|batch| (batch, Input::of(&partition))),
                })
            });
            let Some(page) = page.await? else { break };
            folders
                .load(page.iter().filter_map(|it| it.path.as_deref()))
                .await?;
            let (mut creates, mut updates) = (Vec::new(), Vec::new());
            for Wanted {
                values,
                path,
                write,
            } in page
            {
                if !path.is_some_and(|path| folders.has(&path)) {
                    counts.absent += 1;
                    continue;
                }
                unmatched.remove(&values);
                match write {
                    Some((Batch::Create, input)) => creates.push(input),
                    Some((Batch::Update, input)) => updates.push(input),
                    None => {}
                }
            }
            let (created, updated) = futures::try_join!(
                (self.to).write_partitions(name, (Batch::Create, &creates), &mut counts.created),
                (self.to).write_partitions(name, (Batch::Update, &updates), &mut counts.updated),
            )?;
            refused = refused.or(created).or(updated);
        }
        (self
            .to
            .delete_partitions(name, unmatched.into_keys(), &mut counts.dropped))
        .await?;
        refused.map_or(Ok(()), Err)
    }
}
