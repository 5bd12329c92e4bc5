//! Whether a bucket with versions ever lets go of what is deleted.

use lakemirror_aws::{Aws, inspect};
use lakemirror_engine::Subscription;

use super::trial::Trial;

/// Says nothing of a bucket without versions, or whose settings the caller may not read.
pub async fn check(aws: &Aws, subscription: &Subscription) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (check, root) in [
        ("source versions", &subscription.source),
        ("mirror versions", &subscription.mirror),
    ] {
        let Some(lacking) = inspect::lacking_expirations(aws, root).await else {
            continue;
        };
        let trial = Trial::ok(check, root);
        trials.push(match lacking.is_empty() {
            true => trial,
            false => trial.warning(
                "the bucket keeps versions, so deleted bytes stay and delete markers slow each listing",
                format!("Add a lifecycle rule with {}", lacking.join(" and ")),
            ),
        });
    }
    trials
}
