//! Waiting out the moments in which a healthy source looks damaged.

use std::time::Duration;

use crate::clock::Time;

/// The time that a source gets to finish something, from when a pass first saw it unfinished.
/// Whoever waits keeps `since` in the checkpoint, for as long as it sees the same thing.
#[derive(Clone, Copy, Debug)]
pub struct Grace {
    pub since: Time,
    length: Duration,
}

impl Grace {
    /// Goes on from `since`, or begins `now`.
    pub fn new(length: Duration, since: Option<Time>, now: Time) -> Self {
        let since = since.unwrap_or(now);
        Self { since, length }
    }

    /// `None` once it is over. Never more than its length, whatever clock gave `since`.
    pub fn left(&self, now: Time) -> Option<Duration> {
        let left = (self.since + self.length - now).to_std().ok()?;
        (!left.is_zero()).then(|| left.min(self.length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_from_the_first_sight_and_ends_on_the_second() {
        let at = |seconds: u64| Time::UNIX_EPOCH + Duration::from_secs(seconds);
        let left = |since: Option<u64>, now: u64| {
            let grace = Grace::new(Duration::from_secs(10), since.map(at), at(now));
            grace.left(at(now)).map(|left| left.as_secs())
        };
        assert_eq!(left(None, 50), Some(10));
        assert_eq!(left(Some(50), 59), Some(1));
        assert_eq!(left(Some(50), 60), None);
        assert_eq!(left(Some(90), 50), Some(10));
    }
}
