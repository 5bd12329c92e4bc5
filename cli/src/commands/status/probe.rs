//! Bringing a table's line up to date with what its source says now.

use lakemirror_engine::fleet::{Probed, Prober, Recorded};
use lakemirror_engine::{ProblemKind, TableState};

use super::standing::Standing;
use crate::app::App;
use crate::clock::now;

pub async fn ask_source(app: &App, prober: &Prober<'_>, table: &Recorded, standing: &mut Standing) {
    update_state(app, prober, table, standing).await;
    let is_wanted = standing.state.uses_margin() && standing.source_error.is_none();
    let Some(mut target) = table.target.clone().filter(|_| is_wanted) else {
        return;
    };
    app.check_role(&mut target.subscription).await;
    match prober.margin(&target, &table.record.checkpoint).await {
        Ok(margin) => standing.margin = margin,
        // The table's own problem is likely the cause, and is shown.
        Err(_) if standing.problem.is_some() => {}
        Err(problem) => standing.source_error = Some(problem),
    }
}

async fn update_state(app: &App, prober: &Prober<'_>, table: &Recorded, standing: &mut Standing) {
    let checkpoint = &table.record.checkpoint;
    let is_unvisited = checkpoint.last_contact.is_none()
        && checkpoint.problem.is_none()
        && standing.lease.is_none();
    // For any other table, a pass has recorded what is wrong or what is left.
    let in_doubt = checkpoint.state == TableState::InSync
        || checkpoint.waiting_since.is_some()
        || is_unvisited;
    let Some(mut target) = table.target.clone().filter(|_| in_doubt) else {
        return;
    };
    app.check_role(&mut target.subscription).await;
    let probed = prober.probe(&target, checkpoint).await;
    // The operator's rights and network need not be those of whoever runs the passes.
    if let Err(problem) = &probed
        && matches!(problem.kind, ProblemKind::Denied | ProblemKind::Unavailable)
    {
        standing.source_error = Some(problem.clone());
        return;
    }
    let waiting_since = standing.waiting_since.take();
    (standing.checked, standing.lag_seconds, standing.progress) = (true, None, None);
    let state = match probed {
        Ok(Probed::InSync { last_instant }) => {
            (standing.lag_seconds, standing.last_instant) = (Some(0.0), last_instant);
            TableState::InSync
        }
        Ok(Probed::Behind { since, waits_for }) => {
            standing.set_behind_since(since.or(checkpoint.behind_since));
            standing.waiting_since = waits_for
                .is_some()
                .then(|| waiting_since.unwrap_or_else(now));
            standing.progress = waits_for;
            TableState::Behind
        }
        Ok(Probed::Promoted) => TableState::Promoted,
        Err(problem) => match standing.problem.insert(problem).holds() {
            true => TableState::Held,
            false => TableState::Failed,
        },
    };
    if standing.state != TableState::Paused {
        standing.state = state;
    }
}
