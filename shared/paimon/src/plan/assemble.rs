//! Puts files and records into bounded stages, and says what follows them.

use std::time::Duration;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::{Context, Next, Plan, Problem, Result, Scope, Stage, Transfer, Write};

use super::comparison::Comparison;
use super::files::{Files, copy_in_order, delete_in_order};
use super::patience;
use super::piece::Piece;
use super::publish::{Publisher, first_blind_write};
use crate::cursor::PaimonCursor;
use crate::diff::{is_unordered, is_watched};
use crate::layout::Tier;
use crate::names::{Branch, Chain, Item, Name};
use crate::step::Step;

const SHARING: &str = "other invocations are copying files";
/// A finished share wakes nobody.
const SHARE_POLL: Duration = Duration::from_secs(5);

/// The error is damage in the source that leaves nothing to do.
pub fn assemble(sides: &Comparison, mut cursor: PaimonCursor, mut files: Files) -> Result<Plan> {
    let Comparison {
        context,
        source,
        mirror,
        diff,
        heads,
    } = sides;
    // A mirror that lacks the newest commit is not in sync; it still takes all that is whole.
    let lacking = heads.iter().filter(|head| !mirror.has(head));
    let damage = lacking.filter_map(|head| diff.unreadable.get(head)).next();
    let is_on_read_branch = |name: &&Name| {
        matches!(name.item, Item::Numbered(Chain::Snapshots, _))
            && heads.iter().any(|head| head.branch == name.branch)
    };
    let is_first_copy = !mirror.names().any(|name| is_on_read_branch(&name));
    // Schemas alone would read as an empty table.
    if let Some(damage) = damage
        && is_first_copy
        && !diff.incoming.keys().any(|name| is_on_read_branch(&name))
    {
        return Err(damage.clone());
    }

    let arrivals = diff.incoming.keys().filter_map(|name| source.get(name));
    let mut plan = Plan {
        oldest_change: arrivals.map(|object| object.modified).min(),
        backfill: is_first_copy && !files.copies.is_empty(),
        warnings: std::mem::take(&mut files.warnings),
        next: Next::More,
        ..Plan::default()
    };
    cursor.ask_for_full_plan();
    let mut piece = files.piece.take();
    let publishes = piece.as_ref().is_none_or(|it| it.survey.publishes());
    plan.backfill |= !publishes;
    if let Some(piece) = piece.as_ref().filter(|it| it.reaches_back) {
        cursor.survey = Some(piece.broken_off());
        plan.stages.push(Stage {
            purpose: <&str>::from(Step::Keep).to_owned(),
            writes: Vec::new(),
            cursor: Some(cursor.stored_in(context.cursor)),
        });
    }
    let mut fits = prepare(*context, &mut cursor, &mut files, &mut plan);
    if fits && publishes {
        fits = publish(sides, &files, &mut plan);
        if let Some(piece) = &mut piece {
            piece.survey.published(!plan.is_empty());
        }
    }
    match damage {
        Some(damage) if fits && plan.is_empty() => return Err(damage.clone()),
        None if fits => {
            cursor.files_before_sharing = None;
            let mut survey = piece.map(|mut it| (it.survey.advance(it.end), it.survey));
            match survey.take_if(|(goes_on, _)| *goes_on) {
                Some((_, survey)) => {
                    plan.progress = Some(survey.progress());
                    cursor.survey = Some(survey);
                }
                None => {
                    let last = survey.map(|(_, survey)| survey).or(cursor.survey.take());
                    cursor.survey = last.and_then(|survey| survey.remains(files.refused));
                    finish(sides, files.doubts, &mut cursor, &mut plan);
                    if files.spares_garbage {
                        // No incremental plan would find it.
                        cursor.tags_and_schemas = None;
                    }
                }
            }
        }
        _ => cursor.survey = piece.as_ref().map(Piece::broken_off).or(cursor.survey),
    }
    plan.cursor = cursor.stored_in(context.cursor);
    Ok(plan)
}

/// Adds what comes before any record changes. Returns whether all of it fits this plan.
fn prepare(
    context: Context,
    cursor: &mut PaimonCursor,
    files: &mut Files,
    plan: &mut Plan,
) -> bool {
    let limit = context.settings.files_per_plan.get();
    let mut copies: Vec<Transfer> = std::mem::take(&mut files.copies).into_values().collect();
    let count = copies.len();
    // Shares are tried while they make progress: what they leave is copied here, where a failure
    // is reported.
    let shares = context.should_share(&copies)
        && cursor
            .files_before_sharing
            .is_none_or(|before| count < before);

    let kept = files.precious.iter().take(limit).map(Write::set_aside);
    plan.stages.together(Step::Keep.into(), kept);
    // A share does not wait for the stages, and may overwrite a file that is to be kept.
    if files.precious.len() > limit || shares && !files.precious.is_empty() {
        plan.backfill = true;
        plan.progress = Some(format!("{} files to set aside", files.precious.len()));
        return false;
    }
    let fits = !shares && count <= limit;
    if !fits {
        plan.backfill = true;
        plan.progress = Some(format!("{count} files to copy"));
    }
    copies.sort_by_key(|copy| Tier::of(&copy.key));
    copies.truncate(limit);
    if shares {
        cursor.files_before_sharing = Some(count);
        plan.next = Next::Recheck(SHARING.to_owned(), SHARE_POLL);
        plan.shared = copies;
    } else {
        let lost = copies.extract_if(.., |copy| files.lost.contains(&copy.key));
        plan.stages
            .together(Step::LostFile.into(), lost.map(Write::Copy));
        copy_in_order(&copies, &files.lists, &mut plan.stages);
    }
    fits
}

/// Adds the records, and what comes after them. Returns whether all of that fits this plan.
fn publish(sides: &Comparison, files: &Files, plan: &mut Plan) -> bool {
    let Comparison {
        source,
        mirror,
        diff,
        ..
    } = sides;
    let limit = sides.context.settings.files_per_plan.get();
    let garbage = &files.garbage[..files.garbage.len().min(limit)];
    // Paimon has no archive, so what expires is kept just as what is undone.
    let records = mirror.iter().filter(|(name, _)| diff.displaces(name));
    let manifests = garbage.iter().filter(|it| Tier::of(&it.key) != Tier::Data);
    let (schemas, records): (Vec<_>, Vec<_>) =
        records.partition(|(name, _)| matches!(name.item, Item::Schema(_)));
    let kept = records
        .into_iter()
        .map(|(_, object)| object)
        .chain(manifests);
    let stages = &mut plan.stages;
    stages.together(Step::Keep.into(), kept.map(Write::set_aside));
    // A restore pairs snapshots with schemas by this order.
    let schemas = schemas.into_iter().map(|(_, it)| Write::set_aside(it));
    stages.together(Step::Keep.into(), schemas);
    let mut publisher = Publisher {
        source,
        mirror,
        diff,
        stages,
    };
    let newest = publisher.publish();
    // The next plan makes that write with a condition. It would cost a replica another survey.
    if let Some(blind) =
        first_blind_write(stages).filter(|_| sides.context.scope == Scope::Timeline)
    {
        stages.truncate(blind);
        return false;
    }
    plan.last_instant = newest.map(|id| id.to_string());
    delete_in_order(garbage, stages);
    let others = files.others.iter().take(limit).cloned();
    stages.together(Step::OtherFile.into(), others.map(Write::Copy));
    files.garbage.len().max(files.others.len()) <= limit
}

fn finish(
    sides: &Comparison,
    mut doubts: Vec<Problem>,
    cursor: &mut PaimonCursor,
    plan: &mut Plan,
) {
    let Comparison { source, diff, .. } = sides;
    for (name, problem) in &diff.unreadable {
        // `ExpireSnapshotsImpl` and, before 1.2, `RollbackHelper` delete files before their roots.
        match source.root(name) {
            Ok(_) => doubts.push(problem.clone()),
            Err(_) => plan.warnings.push(problem.clone()),
        }
    }
    doubts.extend(
        source
            .partial_branches()
            .iter()
            .map(|it| partial(sides, it)),
    );
    if let Some(first) = doubts.first() {
        let about = short_digest(&first.object);
        if let Some(next) = patience::wait_out(sides.context, cursor, about, first) {
            plan.next = next;
            return;
        }
    } else {
        cursor.doubt = None;
    }
    plan.warnings.extend(doubts);
    plan.next = Next::Done;
    cursor.records = Some(source.digest(is_watched));
    cursor.has_changelogs = source.has_changelogs().then_some(true);
    // What was skipped must be compared again, so the digest must not match.
    let compared_all = !diff.unreadable.keys().any(is_unordered) && !source.lost_any();
    let digest = compared_all.then(|| source.digest(is_unordered));
    // An incremental plan would copy a broken snapshot's files again, unless a survey remembers it.
    let refused_none = diff.unreadable.keys().all(is_unordered);
    cursor.tags_and_schemas =
        (refused_none || cursor.survey.is_some()).then(|| digest.unwrap_or_default());
}

fn partial(sides: &Comparison, branch: &Branch) -> Problem {
    Problem::invalid(
        sides
            .context
            .source
            .url(branch.folder().trim_end_matches('/')),
        "this branch lacks its schema, so it is not followed, and the mirror keeps what it has of it",
        "Put the schema back, or delete the rest of the branch's folder",
    )
}

pub fn await_shares(context: Context<'_>, cursor: PaimonCursor) -> Plan {
    let next = Next::Recheck(SHARING.to_owned(), SHARE_POLL);
    Plan {
        backfill: true,
        ..unfinished(context, cursor, next)
    }
}

/// A plan without writes, whose cursor makes the next one a full one.
pub fn unfinished(context: Context<'_>, mut cursor: PaimonCursor, next: Next) -> Plan {
    cursor.ask_for_full_plan();
    Plan {
        cursor: cursor.stored_in(context.cursor),
        next,
        ..Plan::default()
    }
}
