//! The requests of a pass to both buckets, and how many of them wait for one another.

use lakemirror_engine::{Depth, Scope};
use lakemirror_test_support::Recording;

use crate::metadata_table::{FLAT, Indexed};
use crate::replica_cases::groups;
use crate::rig::Rig;
use crate::writing::{P6, Writer, p8};

/// Requests, the listings among them, and round trips.
async fn cost(rig: &Rig, depth: Depth, hints: &[&str]) -> (usize, usize, u128) {
    let (requests, round_trips) = rig.cost(depth, hints).await;
    let listings = requests.iter().filter(|it| it.starts_with("LIST"));
    (requests.len(), listings.count(), round_trips)
}

#[tokio::test(start_paused = true)]
async fn only_the_event_of_a_new_commit_lists_the_mirror() {
    for (properties, commit) in [(p8(), (10, 2, 4)), (P6.to_owned(), (11, 2, 4))] {
        let rig = Rig::new(Scope::Timeline);
        let table = Writer::create(&rig, "", &properties);
        table.commits(1..=200);
        if !table.is_v2 {
            rig.put(".hoodie/archived/.commits_.archive.1_1-0-1", "#HUDI#");
        }
        rig.sync().await;
        // Layout V1 asks for the next archive file too.
        let v1 = usize::from(!table.is_v2);

        table.commits([201]);
        let completed = table.key(201, "commit");
        assert_eq!(cost(&rig, Depth::Event, &[&completed]).await, commit);
        assert_eq!(
            cost(&rig, Depth::Event, &[&completed]).await,
            (4 + v1, 1, 2)
        );

        table.begin(202, "commit");
        let inflight = table.key(202, "inflight");
        assert_eq!(cost(&rig, Depth::Event, &[&inflight]).await, (7 + v1, 1, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_costs_a_replica_the_same_whatever_the_size_of_the_table() {
    for size in [10, 3000] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8());
        table.write(1, "commit", &groups(1, size));
        rig.sync().await;
        table.write(2, "commit", &groups(2, 10));
        // Seven to observe, the commit's read, seven markers, ten files and three instant files.
        assert_eq!(cost(&rig, Depth::Event, &[]).await, (28, 2, 6));
        // `sync` also looks for strays, a leftover metadata table and four kinds of side files.
        table.write(3, "commit", &groups(3, 10));
        assert_eq!(cost(&rig, Depth::Full, &[]).await, (34, 8, 6));
        assert_eq!(rig.mirror(), rig.source());
    }
}

#[tokio::test(start_paused = true)]
async fn a_metadata_table_is_read_beside_its_data_table() {
    let rig = Rig::new(Scope::Table);
    let table = Indexed::create(&rig, &p8(), FLAT);
    rig.sync().await;
    table.commit(2, &["files"]);
    assert_eq!(cost(&rig, Depth::Event, &[]).await, (25, 5, 8));
    table.commit(3, &["files"]);
    assert_eq!(cost(&rig, Depth::Full, &[]).await, (32, 12, 8));
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test(start_paused = true)]
async fn a_real_commit_shows_before_its_clean_and_its_archival() {
    let (recording, rig) = (Recording::load("v9_cow"), Rig::new(Scope::Table));
    let mut round_trips = Vec::new();
    for step in &recording.steps {
        rig.wait(60);
        step.apply(rig.memory(), &rig.subscription.source);
        let (requests, trips) = rig.cost(Depth::Full, &[]).await;
        let writes = |suffix: &str| {
            let own = |it: &&String| it.starts_with("COPY") && !it.contains("/metadata/");
            requests
                .iter()
                .filter(own)
                .position(|it| it.ends_with(suffix))
        };
        if let [Some(commit), Some(clean), Some(history)] =
            [".commit", ".clean", "_0.parquet"].map(writes)
        {
            assert!(commit < clean && clean < history, "{requests:#?}");
            round_trips.push(trips);
        }
    }
    assert_eq!(round_trips.iter().max(), Some(&17));
}

#[tokio::test(start_paused = true)]
async fn a_long_listing_is_made_many_pages_at_a_time() {
    let rig = Rig::new(Scope::Table);
    Writer::create(&rig, "", &p8()).commits([1]);
    for file in 0..200_000 {
        rig.put(&format!("p={}/{file}.crc", file % 100), "");
    }
    let (requests, round_trips) = rig.cost(Depth::Full, &[]).await;
    let listings = requests.iter().filter(|it| it.starts_with("LIST")).count();
    // One after another, the 200 pages alone would take 200 round trips.
    assert_eq!((listings, round_trips), (300, 88));
}
