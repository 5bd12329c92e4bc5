//! How far back a replica reaches, and what that takes.

use lakemirror_engine::{Amount, KeptData, Time};
use serde::Serialize;

use crate::human;

#[derive(Clone, Serialize)]
pub struct Kept {
    /// Zero once the retention has been ended, while what was kept still expires.
    pub retain_seconds: f64,
    #[serde(flatten)]
    pub amount: Amount,
    /// It and all later commits that the replica showed can be restored.
    pub oldest_point: Option<String>,
    /// When the replica last showed that commit.
    pub oldest_point_time: Option<Time>,
}

impl Kept {
    pub fn of(record: &KeptData) -> Self {
        let (point, time) = record.oldest_point().unzip();
        Self {
            retain_seconds: match record.retention.ended {
                true => 0.0,
                false => record.retention.window.as_secs_f64(),
            },
            amount: record.amount,
            oldest_point: point.map(str::to_owned),
            oldest_point_time: time,
        }
    }

    /// `back to 3d 2h ago; 1.2 GB`
    pub fn window(&self) -> String {
        let bytes = human::bytes(self.amount.bytes);
        match self.oldest_point_time {
            None => format!("ended; {bytes}"),
            time => format!("back to {}; {bytes}", human::ago(time)),
        }
    }
}
