//! Verifying a mirror, as far as its marker allows.

use crate::format::Format;
use crate::format::verification::{Check, Fault, LeftBehind, Verdict};
use crate::mirror::marker::Marker;
use crate::problem::{ProblemKind, Result};
use crate::storage::reserved;

/// Verifies one table: first what its marker says, then all that its format knows.
pub async fn verify(format: &dyn Format, check: Check<'_>) -> Result<()> {
    account(format, check, &drop).await
}

/// As [`verify`], and tells `left_behind` of each source object that the mirror rightly lacks.
pub async fn account(
    format: &dyn Format,
    check: Check<'_>,
    left_behind: &(dyn Fn(LeftBehind) + Send + Sync),
) -> Result<()> {
    let about_marker = |verdict, fault, detail: &str| {
        check.report(verdict, fault, reserved::MARKER, detail);
    };
    let marker = match Marker::read(check.mirror).await {
        Ok(Some(stored)) => stored.marker,
        Ok(None) => {
            let verdict = check
                .source
                .map_or(Verdict::Note, |_| Verdict::MirrorDamage);
            let detail = "there is no marker, so lakemirror keeps no mirror here";
            about_marker(verdict, Fault::Missing, detail);
            return format.account(check, left_behind).await;
        }
        Err(problem) if problem.kind == ProblemKind::Invalid => {
            about_marker(Verdict::MirrorDamage, Fault::Unreadable, &problem.cause);
            return format.account(check, left_behind).await;
        }
        Err(problem) => return Err(problem),
    };
    if marker.is_switching() {
        let detail = "the mirror is switching to a new timeline, and is no table until then";
        about_marker(Verdict::Lag, Fault::Differing, detail);
        return Ok(());
    }
    let alone = Check {
        source: None,
        ..check
    };
    match check.source {
        Some(_) if marker.promoted.is_some() => {
            let detail = "the table was promoted, so it is checked only against itself";
            about_marker(Verdict::Note, Fault::Differing, detail);
            format.account(alone, left_behind).await
        }
        Some(_) if marker.format != format.name() => {
            let detail = format!(
                "the mirror holds a {} table, and the source no longer does",
                marker.format
            );
            about_marker(Verdict::SourceDamage, Fault::Differing, &detail);
            Ok(())
        }
        Some(source) if marker.source != source.location() => {
            let detail = format!("it names another source, {}", marker.source);
            about_marker(Verdict::Note, Fault::Differing, &detail);
            format.account(check, left_behind).await
        }
        _ => format.account(check, left_behind).await,
    }
}
