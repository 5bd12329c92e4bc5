//! Making way for a table that was re-created: keeping the old generation, then clearing it.

use crate::format::Scope;
use crate::format::plan::{Stage, Stages, Write};
use crate::mirror::marker::Marker;
use crate::pass::table::Pass;
use crate::problem::Result;
use crate::storage::join::Pairs;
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
        let mut stages = Vec::new();
        for group in self.old_metadata(marker).await? {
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
