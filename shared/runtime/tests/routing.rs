//! Which tables an event wakes, with the real formats.

use lakemirror_engine::fleet::{Route, Subscriptions};
use lakemirror_engine::{Location, Scope, Subscription};

const COMMIT: &str = ".hoodie/timeline/20260301100000001_20260301100000002.commit";

/// The mirror of each table that an event for `object` wakes.
fn woken(object: &str) -> Vec<String> {
    let subscription = |source, mirror, scope| {
        let place = |text| Location::parse(text).unwrap();
        Subscription::new(place(source), place(mirror), scope)
    };
    let mut lake = subscription("s3://a/lake", "s3://a/audit", Scope::Timeline);
    lake.exclude = vec!["tmp_*".to_owned()];
    let all = vec![
        lake,
        subscription("s3://a/lake/orders", "s3://c/orders", Scope::Table),
        subscription("s3://root", "s3://c/root", Scope::Timeline),
        // Subscribing refuses this one, but anything can be put into the state table.
        subscription("s3://a/audit", "s3://c/again", Scope::Timeline),
    ];
    let subscriptions = Subscriptions::new(
        all.into_iter().map(Ok).collect(),
        lakemirror_runtime::formats(),
    );
    let routes = subscriptions.routes(&Location::parse(object).unwrap());
    let mirror = |it: &Route| it.subscription.mirror.join(&it.table.path).to_string();
    let mut mirrors: Vec<String> = routes.iter().map(mirror).collect();
    mirrors.sort();
    mirrors
}

#[test]
fn every_subscription_of_a_table_is_woken() {
    let orders = woken(&format!("s3://a/lake/orders/{COMMIT}"));
    assert_eq!(orders, ["s3://a/audit/orders", "s3://c/orders"]);
    assert_eq!(woken(&format!("s3://root/{COMMIT}")), ["s3://c/root"]);
    let index = woken(&format!("s3://a/lake/orders/.hoodie/metadata/{COMMIT}"));
    assert_eq!(index, ["s3://c/orders"]);
}

#[test]
fn mirrors_strangers_and_excluded_tables_wake_nothing() {
    for table in [
        "a/audit/orders",
        "a/lake2/orders",
        "b/lake/orders",
        "a/lake/tmp_orders",
        "a/lake/.Trash/orders",
        "a/lake/__MACOSX/orders",
    ] {
        assert_eq!(woken(&format!("s3://{table}/{COMMIT}")), [""; 0], "{table}");
    }
}
