//! For each damaged table, the mildest command that helps, and one that touches no other table.

use lakemirror_engine::{Marker, Scope, reserved};

use super::table::{Ownership, Verified, Verifier};

/// `is_whole_root`: these are all the tables under the two roots.
pub fn for_all(verifier: &Verifier<'_>, verified: &[Verified], is_whole_root: bool) -> Vec<String> {
    if let (Some(source), [first, ..]) = (&verifier.source, verified)
        && is_whole_root
        && verified
            .iter()
            .all(|it| is_unmirrored(it) && it.scope == first.scope)
    {
        let sync = format!("sync --scope {}", first.scope);
        let command = verifier
            .app
            .command_line(&sync, &[source, &verifier.mirror]);
        return vec![format!("To make the mirror: {command}")];
    }
    let mut advice = Vec::new();
    for table in verified.iter().filter(|it| it.problem.is_none()) {
        let (name, findings) = (&table.name, table.tally.findings);
        if findings.source_damage > 0 {
            advice.push(format!("Repair the source of {name} first, with `lakemirror repair` if the mirror has the files: a resync accepts the source as it is."));
        }
        if findings.mirror_damage > 0 {
            advice.push(for_mirror(verifier, table));
        }
    }
    advice
}

/// `sync` has made no mirror of it in the scope that was checked.
fn is_unmirrored(table: &Verified) -> bool {
    table.result() == "damaged"
        && match &table.ownership {
            Ownership::Vacant => true,
            Ownership::Unclaimed | Ownership::Unreadable => false,
            Ownership::Claimed(marker) => {
                (marker.scope, table.scope) == (Scope::Timeline, Scope::Table)
            }
        }
}

fn for_mirror(verifier: &Verifier<'_>, table: &Verified) -> String {
    let (name, mirror) = (&table.name, verifier.mirror.join(&table.path));
    let marker = match &table.ownership {
        Ownership::Claimed(marker) => Some(marker.as_ref()),
        Ownership::Vacant | Ownership::Unclaimed | Ownership::Unreadable => None,
    };
    let given = verifier.source.as_ref().map(|root| root.join(&table.path));
    let Some(source) = marker.map(|it| it.source.clone()).or(given) else {
        return format!("To learn how to repair {name}, give `lakemirror verify` its source too.");
    };
    let line = |command: &str, locations: &[_]| {
        let lacks_state =
            verifier.app.state_flag.is_none() && marker.is_some_and(Marker::has_shared_state);
        let state = if lacks_state {
            " --state dynamodb://TABLE"
        } else {
            ""
        };
        verifier.app.command_line(command, locations) + state
    };
    let sync = |scope: Scope, flag: &str| {
        line(&format!("sync --scope {scope}{flag}"), &[&source, &mirror])
    };
    let command = match marker {
        Some(marker) if marker.promoted.is_some() => {
            return format!("{name} was promoted, so only its own writers' tools can repair it.");
        }
        _ if is_unmirrored(table) => return format!("To mirror {name}: {}", sync(table.scope, "")),
        // Scope `timeline` would break a replica, so the scope is not guessed.
        None if verifier.scope.is_none() => {
            return format!(
                "No marker says in which scope {name} was mirrored. To learn how to repair it, give `lakemirror verify` that --scope."
            );
        }
        None if matches!(table.ownership, Ownership::Unreadable) => {
            let (marker, adopt) = (mirror.join(reserved::MARKER), sync(table.scope, " --adopt"));
            return format!(
                "To repair the mirror of {name}, delete {marker}, and then run: {adopt}"
            );
        }
        None => sync(table.scope, " --adopt"),
        // Only a resync compares content, and it would accept what the source has lost.
        Some(_) if table.tally.has_deep_damage && table.tally.findings.source_damage == 0 => {
            line("resync --deep", &[&mirror])
        }
        Some(marker) => sync(marker.scope, " --scrub"),
    };
    format!("To repair the mirror of {name}: {command}")
}
