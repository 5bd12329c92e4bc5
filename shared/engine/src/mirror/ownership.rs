//! Whether a destination may be written as this table's mirror.

use crate::format::Scope;
use crate::mirror::marker::{Marker, Phase, StoredMarker};
use crate::problem::{Problem, Result};
use crate::state::StateStore;
use crate::state::subscription::{Subscription, Table};
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::store::ListRequest;

/// The marker that the mirror should have, and the one it has.
pub(crate) struct Claim {
    pub marker: Marker,
    pub stored: Option<StoredMarker>,
}

impl Claim {
    pub async fn check(
        subscription: &Subscription,
        table: &Table,
        mirror: &Reader,
        stored: Option<StoredMarker>,
        state_store: &str,
    ) -> Result<Self> {
        let source = subscription.source.join(&table.path);
        let Some(StoredMarker { marker, .. }) = &stored else {
            let mut marker = Marker {
                adopting: holds_files(subscription, mirror).await?,
                ..Marker::new(source, &table.format, subscription.scope, state_store)
            };
            marker.retain(subscription.retain);
            return Ok(Self { marker, stored });
        };
        let mut marker = marker.clone();
        if marker.promoted.is_some() {
            return Ok(Self { marker, stored });
        }
        if marker.source != source {
            return Err(Problem::refused(
                mirror.location(),
                format!("it is the mirror of another source, {}", marker.source),
                "Choose another mirror; if the source has moved, delete .lakemirror/marker.json there and pass --adopt",
            ));
        }
        match (marker.scope, subscription.scope) {
            (Scope::Table, Scope::Timeline) => {
                return Err(Problem::refused(
                    mirror.location(),
                    "it is a replica in scope `table`, which scope `timeline` would break",
                    "Pass --scope table, or choose another mirror",
                ));
            }
            (Scope::Timeline, Scope::Table) => {
                marker.scope = Scope::Table;
                marker.adopting = true;
            }
            _ => {}
        }
        marker.retain(subscription.retain);
        Ok(Self { marker, stored })
    }

    /// Leases of two state stores do not see each other. The deployed stack may take over a mirror
    /// that a CLI began; the other way round it must be asked for.
    pub fn take_over(
        &mut self,
        mirror: &Reader,
        state: &dyn StateStore,
        adopt: bool,
    ) -> Result<()> {
        if self.marker.has_shared_state() && !state.is_shared() && !adopt {
            return Err(Problem::refused(
                mirror.location(),
                "it is driven from DynamoDB, whose leases this state store cannot see",
                "Pass --state dynamodb://TABLE, or unsubscribe it and pass --adopt",
            ));
        }
        state.kind().clone_into(&mut self.marker.state_store);
        Ok(())
    }

    pub fn is_stored(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|stored| stored.marker == self.marker)
    }

    /// Nothing about the marker changes what a format would plan.
    pub fn is_routine(&self) -> bool {
        self.is_stored() && self.marker.phase() == Phase::Following
    }
}

async fn holds_files(subscription: &Subscription, mirror: &Reader) -> Result<bool> {
    let mut listing = ListRequest::recursive("");
    loop {
        let page = mirror.page(&listing).await?;
        if let Some(object) = page
            .objects
            .iter()
            .find(|object| !reserved::is_reserved(&object.key))
        {
            if subscription.adopt {
                return Ok(true);
            }
            return Err(Problem::refused(
                mirror.url(&object.key),
                "the destination holds files that lakemirror did not put there",
                "Choose an empty destination, or pass --adopt to take these over",
            ));
        }
        listing.token = page.next;
        if listing.token.is_none() {
            return Ok(false);
        }
    }
}
