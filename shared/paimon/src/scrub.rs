//! A scrub: the files that the mirror's records reach, against both listings, a range of keys at a
//! time. It only copies, so the table stays online.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::verification::{KeyRange, Pairs};
use lakemirror_engine::{Context, Next, Plan, Problem, Result, Write};

use crate::cursor::PaimonCursor;
use crate::inventory::{Inventory, find_stand_ins, folder_of, must_copy};
use crate::layout::{File, Layout};
use crate::manifests::{Manifests, Root};
use crate::metadata::Schema;
use crate::names::{Branch, Name};
use crate::records::Records;
use crate::step::Step;
use crate::view::{View, Window};
use crate::walk::Walk;

/// A file that the mirror should have.
struct Wanted {
    file: File,
    /// A root that cannot be read without it.
    needed_by: Option<Name>,
}

pub async fn scrub(context: Context<'_>) -> Result<Plan> {
    let mut cursor = PaimonCursor::of(context.cursor);
    let mut plan = Plan::default();
    let mut mirror = Records::list(context.mirror, false).await?;
    let after = cursor.scrubbed_to.take();
    if mirror.first_schema().is_some() {
        let schema = mirror.schema(&Branch::Main).await?;
        mirror.load(mirror.root_names()).await?;
        let readers = vec![context.mirror, context.source];
        let mut scrub = Scrub {
            context,
            manifests: Manifests::new(readers, Layout::of(&schema), context.scope),
            mirror,
            schema,
        };
        scrub.piece(after, &mut cursor, &mut plan).await?;
    }
    plan.cursor = cursor.stored_in(context.cursor);
    Ok(plan)
}

struct Scrub<'a> {
    context: Context<'a>,
    mirror: Records<'a>,
    schema: Schema,
    manifests: Manifests<'a>,
}

impl Scrub<'_> {
    async fn piece(
        &mut self,
        after: Option<String>,
        cursor: &mut PaimonCursor,
        plan: &mut Plan,
    ) -> Result<()> {
        let context = self.context;
        let range = self
            .range(after.as_deref(), context.settings.files_per_plan.get())
            .await?;
        self.manifests.view = View::Window(Window::new(Some(&range), BTreeSet::new()));
        let wanted = self.wanted(&mut plan.warnings).await?;
        let last = range.end.clone();
        let piece: Vec<&Wanted> = wanted
            .values()
            .filter(|it| range.spans(&it.file.key))
            .collect();
        let (theirs, ours) = self.inventories(range, &piece).await?;

        let (mut copies, mut lost) = (Vec::new(), BTreeSet::new());
        for Wanted { file, needed_by } in piece {
            match (theirs.find_whole(file), needed_by) {
                (Some(original), _) if must_copy(file, original, ours.find(file)) => {
                    copies.push(Write::copy(original));
                }
                (None, Some(root)) => {
                    lost.insert(&*file.key);
                    let flaw = ours.check(file).err();
                    plan.warnings
                        .extend(flaw.map(|it| it.on_both_sides(context.mirror, root)));
                }
                _ => {}
            }
        }
        plan.stages.together(Step::LostFile.into(), copies);
        match self.check_lost(&lost, &mut plan.warnings).await {
            // Mend what can be mended; the same piece then holds the table.
            Err(held) if held.holds() && !plan.is_empty() => {
                (cursor.scrubbed_to, plan.next) = (after, Next::More);
                return Ok(());
            }
            checked => checked?,
        }
        if let Some(last) = last {
            plan.progress = Some(format!("scrubbed up to {last}"));
            (cursor.scrubbed_to, plan.next) = (Some(last), Next::More);
        }
        Ok(())
    }

    async fn wanted(&mut self, warnings: &mut Vec<Problem>) -> Result<BTreeMap<Arc<str>, Wanted>> {
        let roots = self.mirror.roots(self.mirror.names());
        self.manifests.load(&roots, None).await?;
        let (mut walk, mut wanted) = (Walk::new(&self.manifests), BTreeMap::new());
        for root in &roots {
            let reach = match walk.visit(root) {
                Ok(reach) => reach,
                Err(flaw) => {
                    warnings.push(flaw.on_both_sides(self.context.mirror, &root.name));
                    continue;
                }
            };
            for file in reach.optional {
                let needed_by = None;
                wanted
                    .entry(file.key.clone())
                    .or_insert(Wanted { file, needed_by });
            }
            for file in reach.needed {
                let needed_by = Some(root.name.clone());
                wanted.insert(file.key.clone(), Wanted { file, needed_by });
            }
            walk.settle(root, |_| true);
        }
        Ok(wanted)
    }

    async fn range(&self, after: Option<&str>, keys: usize) -> Result<KeyRange> {
        let Context {
            source,
            mirror,
            scope,
            ..
        } = self.context;
        let mut pairs = Pairs::new(Some(source), mirror, folder_of(scope)).after(after);
        pairs.range(keys).await
    }

    /// Both sides' objects in a range; all of them, if a file of the piece must be looked for.
    async fn inventories(
        &mut self,
        mut range: KeyRange,
        piece: &[&Wanted],
    ) -> Result<(Inventory, Inventory)> {
        let is_nowhere = |it: &&Wanted| it.needed_by.is_some() && range.get(&it.file.key).is_none();
        if (range.after.is_some() || range.end.is_some()) && piece.iter().any(is_nowhere) {
            range = self.range(None, usize::MAX).await?;
            self.manifests = self.manifests.narrowed(View::All);
            (self
                .manifests
                .load(&self.mirror.roots(self.mirror.names()), None))
            .await?;
        }
        let (mut theirs, mut ours) = Inventory::of_pairs(range.pairs);
        let partitioning = &self.manifests.layout.partitioning;
        find_stand_ins(
            &mut [&mut theirs, &mut ours],
            partitioning,
            self.manifests.named_files(),
        );
        Ok((theirs, ours))
    }

    /// Holds the table if a read of the source needs one of the files that it lacked. Its newest
    /// snapshots are read after the listing, so they name no file that had expired by then.
    async fn check_lost(
        &mut self,
        lost: &BTreeSet<&str>,
        warnings: &mut Vec<Problem>,
    ) -> Result<()> {
        if lost.is_empty() {
            return Ok(());
        }
        let mut source = Records::list(self.context.source, false).await?;
        let branches = source.branches();
        let newest: Vec<Name> = branches
            .iter()
            .filter_map(|it| source.newest_snapshot(it))
            .collect();
        source.load(newest.clone()).await?;
        let (mut heads, mut roots) = (source.heads(&self.schema), source.roots(&newest));
        if heads.is_empty() {
            heads = self.mirror.heads(&self.schema);
            roots = self.mirror.roots(&heads);
        }
        self.manifests.load(&roots, None).await?;
        for root in &roots {
            // A new snapshot that cannot be followed is for an ordinary plan to report.
            let reach = Walk::new(&self.manifests).visit(root).unwrap_or_default();
            if let Some(file) = reach.needed.iter().find(|file| lost.contains(&*file.key)) {
                let loss = self.loss(root, file);
                // The main branch's expiry knows nothing of other branches, and can break one.
                match heads.contains(&root.name) {
                    true => return Err(loss),
                    false => warnings.push(loss),
                }
            }
        }
        Ok(())
    }

    fn loss(&self, root: &Root, file: &File) -> Problem {
        Problem::held(
            self.context.source.url(&file.key),
            format!(
                "the source has lost this file, which {} needs",
                root.label()
            ),
            "Run `lakemirror repair` to put it back, drop its partition in the source, or run `lakemirror promote`",
        )
    }
}
