//! A stretch of both sides' data files, small enough for one plan.

use std::collections::BTreeMap;

use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Object, Reader, Result, reserved};

use super::part::Part;
use crate::data_file::is_data_path;
use crate::layout::META;

/// Both sides' files in `(after, end]`.
pub(super) struct Range {
    pub after: Option<String>,
    pub end: Option<String>,
    pub source: BTreeMap<String, Object>,
    pub mirror: BTreeMap<String, Object>,
}

impl Range {
    pub async fn list(part: &Part, after: Option<String>, files: usize) -> Result<Self> {
        let list = |reader| list_data(reader, after.clone(), files);
        let ((mut source, source_end), (mut mirror, mirror_end)) = futures::try_join!(
            list(&part.pair.source.reader),
            list(&part.pair.mirror.reader)
        )?;
        let end = source_end.into_iter().chain(mirror_end).min();
        if let Some(end) = &end {
            source.retain(|key, _| key <= end);
            mirror.retain(|key, _| key <= end);
        }
        Ok(Self {
            after,
            end,
            source,
            mirror,
        })
    }

    pub fn spans(&self, key: &str) -> bool {
        self.after.as_deref().is_none_or(|after| after < key)
            && self.end.as_deref().is_none_or(|end| key <= end)
    }
}

/// About `files` objects, and the last key if more follow.
async fn list_data(
    table: &Reader,
    after: Option<String>,
    files: usize,
) -> Result<(BTreeMap<String, Object>, Option<String>)> {
    let mut request = ListRequest {
        start_after: after,
        ..ListRequest::default()
    };
    let mut objects = BTreeMap::new();
    loop {
        let page = table.page(&request).await?;
        let last = page.objects.last().map(|last| last.key.as_str());
        let skipped = [META, reserved::FOLDER]
            .into_iter()
            .find(|folder| last.is_some_and(|last| last.starts_with(folder)));
        let data = page
            .objects
            .into_iter()
            .filter(|object| is_data_path(&object.key));
        objects.extend(data.map(|object| (object.key.clone(), object)));
        match (page.next, skipped) {
            (None, _) => return Ok((objects, None)),
            _ if objects.len() >= files => {
                let end = objects.keys().next_back().cloned();
                return Ok((objects, end));
            }
            // `0` follows `/`, so this steps over the rest of the folder.
            (_, Some(folder)) => request = ListRequest::default().after(folder.replace('/', "0")),
            (token, None) => request.token = token,
        }
    }
}
