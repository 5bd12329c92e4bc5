//! Which of Glue's refusals pass, and how long to wait for that.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Their pauses add up to between one and two minutes.
pub(super) const ATTEMPTS_WHILE_BUSY: u32 = 18;
/// Few, so that a region which is down is soon reported.
pub(super) const ATTEMPTS_IN_OUTAGE: u32 = 4;

pub(super) const NOT_FOUND: &str = "EntityNotFoundException";
pub(super) const ALREADY_EXISTS: &str = "AlreadyExistsException";
pub(super) const CONFLICT: &str = "ConcurrentModificationException";
const BUSY: [&str; 4] = [
    "RequestLimitExceeded",
    "ResourceNotReadyException",
    "ThrottlingException",
    "TooManyRequestsException",
];
const FAILING: [&str; 2] = ["InternalServiceException", "OperationTimeoutException"];

/// How many attempts a request, or an item of a batch, gets when it is refused with `code`.
pub(super) fn attempts_for(code: &str) -> u32 {
    match code {
        _ if BUSY.contains(&code) => ATTEMPTS_WHILE_BUSY,
        _ if FAILING.contains(&code) => ATTEMPTS_IN_OUTAGE,
        _ => 1,
    }
}

/// After the attempt with this number, from 1. Chance keeps parallel requests from returning together.
pub(super) async fn pause(attempt: u32) {
    let longest = LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.pow(attempt - 1));
    tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
}
