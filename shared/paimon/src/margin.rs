//! How far a mirror can fall behind before the source's expiry passes it.

use chrono::TimeDelta;
use lakemirror_engine::margin::{Margin, Removal};
use lakemirror_engine::{Reader, Result};

use crate::names::{Branch, Chain, Item};
use crate::records::Records;

/// Expiry runs with each commit, so the snapshots that are there span what the table retains.
pub async fn margin(source: &Reader, last_mirrored: &str) -> Result<Option<Margin>> {
    let mut records = Records::list_folders(source, &["snapshot/"]).await?;
    let ids = records.ids(&Branch::Main, Chain::Snapshots);
    let (Some(&oldest), Some(&newest), Ok(mirrored)) =
        (ids.first(), ids.last(), last_mirrored.parse::<u64>())
    else {
        return Ok(None);
    };
    let has_expired_any = oldest > 1;
    if !has_expired_any {
        return Ok(None);
    }
    let next = mirrored.saturating_add(1);
    let first_lacking = ids.range(next..).next().copied().unwrap_or(newest);
    let names = [oldest, first_lacking, newest]
        .map(|id| Branch::Main.name(Item::Numbered(Chain::Snapshots, id)));
    records.load(names.clone()).await?;
    let times = names.map(|name| records.root(&name).map(|root| root.snapshot.time_millis));
    // One that has expired since the listing, or is damaged, leaves no estimate.
    let [Ok(oldest_time), Ok(lacking_time), Ok(newest_time)] = times else {
        return Ok(None);
    };
    let age = |time| newest_time.saturating_sub(time).max(0);
    let retention = age(oldest_time);
    // Snapshots expire by their age or by their number, so whichever is further along counts.
    let lacking_share = newest.saturating_sub(next) as f64 / (newest - oldest).max(1) as f64;
    let counted = (retention as f64 * lacking_share) as i64;
    // A table that keeps one snapshot has no span to measure by, and can still have lost one.
    let backlog = (age(lacking_time).max(counted)).max(i64::from(next < oldest));
    let [retention, backlog] = [retention, backlog].map(TimeDelta::milliseconds);
    Ok(Some(Margin::new(Removal::Expiry, retention, backlog)))
}
