//! A long listing in key order, made several pages at a time.
//!
//! A page's token comes with the page before it, so one listing is a chain of round trips. But a
//! listing can start after any key. Once it proves long, the names of the folders ahead cut the
//! rest into stretches, which are listed side by side.

use std::collections::VecDeque;

use futures::future::try_join_all;

use crate::problem::Result;
use crate::storage::reader::{Reader, unordered};
use crate::storage::reserved;
use crate::storage::store::{ListRequest, Object};

const MOST_STRETCHES: usize = 12;
/// The last page of a stretch runs past its end, so shorter ones would waste more requests.
const PAGES_PER_STRETCH: usize = 4;
/// A stretch that has listed this many waits until it is the first.
const MOST_PAGES_AHEAD: usize = 8;
/// It takes this many to see how large the folders are.
const PAGES_PER_SAMPLE: usize = 2;

pub(super) struct Pages {
    reader: Option<Reader>,
    prefix: String,
    /// Each begins where the one before it ends. There is at least one, and the last has no end.
    stretches: VecDeque<Stretch>,
    /// It doubles each time that no folders are found to cut by.
    pages_per_sample: usize,
}

#[derive(Default)]
struct Stretch {
    objects: VecDeque<Object>,
    /// `None` once the last page is read.
    request: Option<ListRequest>,
    /// Its last possible key.
    end: Option<String>,
    last_listed: Option<String>,
    sample: Sample,
}

/// What the pages of a stretch held.
#[derive(Default)]
struct Sample {
    pages: usize,
    objects: usize,
    /// With their slashes, and no name twice in a row.
    folders: Vec<String>,
}

impl Pages {
    /// Without a reader it is empty.
    pub fn new(reader: Option<&Reader>, prefix: &str) -> Self {
        let whole = Stretch {
            request: reader.map(|_| ListRequest::recursive(prefix)),
            ..Stretch::default()
        };
        Self {
            reader: reader.cloned(),
            prefix: prefix.to_owned(),
            stretches: [whole].into(),
            pages_per_sample: PAGES_PER_SAMPLE,
        }
    }

    /// Before the first page.
    pub fn start_after(&mut self, key: Option<&str>) {
        if let Some(request) = &mut self.stretches[0].request {
            request.start_after = key.map(str::to_owned);
        }
    }

    pub fn is_over(&self) -> bool {
        self.stretches.iter().all(Stretch::is_over)
    }

    /// The next objects, or none at the end. It lists little further ahead than `wanted` objects.
    pub async fn fill(
        &mut self,
        skipped: &[String],
        wanted: usize,
    ) -> Result<&mut VecDeque<Object>> {
        while self.stretches[0].objects.is_empty()
            && !self.is_over()
            && let Some(reader) = self.reader.clone()
        {
            if self.stretches[0].is_over() {
                self.stretches.pop_front();
                continue;
            }
            if self.stretches.len() == 1 && self.stretches[0].sample.pages >= self.pages_per_sample
            {
                self.cut(&reader, wanted).await?;
            }
            let due = (self.stretches.iter_mut().enumerate())
                .filter(|(place, it)| *place == 0 || it.sample.pages < MOST_PAGES_AHEAD);
            let pages: Vec<_> = due.map(|(_, it)| it.list_page(&reader, skipped)).collect();
            try_join_all(pages).await?;
        }
        Ok(&mut self.stretches[0].objects)
    }

    /// Cuts the only stretch into several.
    async fn cut(&mut self, reader: &Reader, wanted: usize) -> Result<()> {
        let only = &mut self.stretches[0];
        let (sample, after) = (std::mem::take(&mut only.sample), only.last_listed.clone());
        let per_stretch = (sample.objects / sample.pages).max(1) * PAGES_PER_STRETCH;
        let cuts = (wanted / per_stretch).min(MOST_STRETCHES).saturating_sub(1);
        let level = sample.level().filter(|_| cuts > 0);
        let level = level.filter(|(parent, _)| parent.starts_with(&self.prefix));
        let Some(((parent, stride), after)) = level.zip(after) else {
            return Ok(());
        };
        let request = ListRequest::delimited(parent).after(&after);
        let mut folders = reader.page(&request).await?.folders;
        folders.retain(|folder| *folder > after);
        folders.sort();
        for border in folders
            .into_iter()
            .skip(stride - 1)
            .step_by(stride)
            .take(cuts)
        {
            let last = self.stretches.len() - 1;
            self.stretches[last].end = Some(border.clone());
            self.stretches.push_back(Stretch {
                request: Some(ListRequest::recursive(&self.prefix).after(border)),
                ..Stretch::default()
            });
        }
        self.pages_per_sample = match self.stretches.len() {
            1 => self.pages_per_sample.saturating_mul(2),
            _ => PAGES_PER_SAMPLE,
        };
        Ok(())
    }
}

impl Stretch {
    fn is_over(&self) -> bool {
        self.objects.is_empty() && self.request.is_none()
    }

    async fn list_page(&mut self, reader: &Reader, skipped: &[String]) -> Result<()> {
        let Some(mut request) = self.request.clone() else {
            return Ok(());
        };
        let skipped_folder = |key: &str| skipped.iter().find(|folder| key.starts_with(*folder));
        let is_beyond = |key: &String| self.end.as_ref().is_some_and(|end| key > end);
        let mut page = reader.page(&request).await?;
        if let (Some(before), Some(first)) = (&self.last_listed, page.objects.first())
            && first.key < *before
        {
            return Err(unordered(reader.url(&request.prefix)));
        }
        let last = page.objects.last().map(|it| it.key.clone());
        let has_more = page.next.is_some() && !last.as_ref().is_some_and(is_beyond);
        request.token = page.next;
        // `~` sorts after nearly every name; the few behind it are listed and dropped.
        if let Some(last) = &last
            && let Some(far_end) = skipped_folder(last).map(|it| format!("{it}~"))
            && *last < far_end
        {
            request = ListRequest::recursive(request.prefix).after(far_end);
        }
        page.objects.retain(|it| {
            !is_beyond(&it.key)
                && skipped_folder(&it.key).is_none()
                && !reserved::is_reserved(&it.key)
        });
        self.sample.add(&page.objects);
        self.objects.extend(page.objects);
        self.last_listed = last.or(self.last_listed.take());
        self.request = has_more.then_some(request);
        Ok(())
    }
}

impl Sample {
    fn add(&mut self, page: &[Object]) {
        self.pages += usize::from(!page.is_empty());
        self.objects += page.len();
        for folder in page.iter().map(|it| folder_of(&it.key)) {
            if self.folders.last().is_none_or(|last| last != folder) {
                self.folders.push(folder.to_owned());
            }
        }
    }

    /// The folder whose children to cut by, and how many of them make a stretch.
    fn level(&self) -> Option<(&str, usize)> {
        let (first, last) = (self.folders.first()?, self.folders.last()?);
        let mut parent = folder_of(first.strip_suffix('/').unwrap_or(first));
        while !last.starts_with(parent) {
            parent = folder_of(&parent[..parent.len() - 1]);
        }
        let names = self.folders.iter().filter_map(|it| it.strip_prefix(parent));
        let mut children: Vec<&str> = names.filter_map(|it| Some(it.split_once('/')?.0)).collect();
        children.dedup();
        let crossed = children.len().checked_sub(1)?.max(1);
        Some((parent, (crossed * PAGES_PER_STRETCH / self.pages).max(1)))
    }
}

/// With its slash, or empty.
fn folder_of(key: &str) -> &str {
    &key[..key.rfind('/').map_or(0, |slash| slash + 1)]
}
