//! Backing off from a store that asks for it.

use std::time::Duration;

use crate::storage::store::{StoreErrorKind, StoreResult};

const ATTEMPTS: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// Sends a request again while it fails in a way that is known to be over.
///
/// `key` spreads the pauses, so that throttled requests do not all return together.
pub(crate) async fn retrying<T, F>(key: &str, request: impl Fn() -> F) -> StoreResult<T>
where
    F: Future<Output = StoreResult<T>>,
{
    let spread = key
        .bytes()
        .fold(0u8, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte));
    let mut pause = FIRST_PAUSE + FIRST_PAUSE * u32::from(spread) / 255;
    for _ in 1..ATTEMPTS {
        match request().await {
            Err(error) if error.kind == StoreErrorKind::Transient => {
                tracing::debug!(%error, "backing off");
                tokio::time::sleep(pause).await;
                pause *= 2;
            }
            result => return result,
        }
    }
    request().await
}
