//! Making way for a table that was re-created: keeping the old generation, then clearing it.

use std::collections::BTreeMap;

use crate::format::Scope;
use crate::format::plan::{Stage, Stages, Write};
use crate::mirror::marker::Marker;
use crate::pass::table::Pass;
use crate::problem::Result;
use crate::storage::join::Pairs;
use crate::storage::reserved;
use crate::storage::store::Object;

const KEEP: &str = "keep the old generation";
const CLEAR: &str = "clear the old generation";

/// The next piece of clearing an old generation away.
pub(super) struct Clearing {
    pub stages: Vec<Stage>,
    pub is_last: bool,
}

impl Pass<'_> {
    async fn old_metadata(&self, marker: &Marker) -> Result<Vec<Vec<Object>>> {
        let format = self.engine.formats.named(&marker.format)?;
        format.metadata_objects(&self.mirror).await
    }

    pub async fn retirement(&self, marker: &Marker) -> Result<Vec<Stage>> {
        let (groups, mut stages) = (self.old_metadata(marker).await?, Vec::new());
        stages.together(KEEP, groups.iter().flatten().map(retire));
        Ok(stages)
    }

    pub async fn clearing(&self, marker: &Marker) -> Result<Clearing> {
        let (groups, mut stages) = (self.old_metadata(marker).await?, Vec::new());
        let unkept = self.unkept(marker, &groups.concat()).await?;
        stages.together(KEEP, unkept.iter().map(retire));
        for group in groups {
            // The next generation uses some of these names again.
            stages.together(CLEAR, group.iter().map(Write::delete_unchanged));
        }
        // A format sets aside its own old data, but cannot tell another format's from garbage.
        let leaves_foreign_data =
            marker.scope == Scope::Table && marker.format != self.format.name();
        if leaves_foreign_data && stages.is_empty() {
            let data = self.old_data().await?;
            stages.together(KEEP, data.iter().map(retire));
            stages.together(CLEAR, data.iter().map(|it| Write::delete(&it.key)));
        }
        Ok(Clearing {
            is_last: !leaves_foreign_data || stages.is_empty(),
            stages,
        })
    }

    /// Those that a late write has brought since the old generation was kept.
    async fn unkept(&self, marker: &Marker, objects: &[Object]) -> Result<Vec<Object>> {
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let old = marker.previous_generation();
        let kept = self.mirror.objects(&reserved::retired_folder(old)).await?;
        let kept = BTreeMap::from_iter(kept.iter().map(|it| (&it.key, it)));
        let is_unkept = |object: &&Object| {
            let copy = kept.get(&reserved::retired(old, &object.key));
            copy.is_none_or(|copy| object.may_differ_from(copy))
        };
        Ok(objects.iter().filter(is_unkept).cloned().collect())
    }

    /// One plan's worth of the objects that the source no longer has as the mirror does.
    async fn old_data(&self) -> Result<Vec<Object>> {
        let limit = self.request.subscription.settings.files_per_plan.get();
        let (mut pairs, mut old) = (Pairs::new(Some(&self.source), &self.mirror, ""), Vec::new());
        while old.len() < limit
            && let Some(pair) = pairs.next().await?
        {
            let is_old = |copy: &Object| (pair.source).is_none_or(|it| it.may_differ_from(copy));
            old.extend(pair.mirror.filter(is_old));
        }
        Ok(old)
    }
}

fn retire(object: &Object) -> Write {
    Write::Retire(object.into())
}
