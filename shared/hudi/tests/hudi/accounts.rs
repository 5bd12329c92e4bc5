//! Every object of a source is copied, left behind for a reason, or reported.

use lakemirror_engine::verification::{Reason, Verdict};
use lakemirror_engine::{Scope, reserved};

use crate::rig::Rig;
use crate::verify::{Look, account, mirrored};
use crate::writing::{Writer, f, p8};

#[tokio::test(start_paused = true)]
async fn each_object_that_a_real_mirror_lacks_has_a_reason() {
    for name in ["v6_mor", "v9_pending", "v9_services", "upgrade_v6_v9"] {
        for scope in [Scope::Timeline, Scope::Table] {
            let (rig, _) = mirrored(name, None, scope).await;
            let (findings, mut left_behind) = account(&rig, Look::Sizes).await;
            left_behind.sort();
            let (source, mirror) = (rig.source(), rig.mirror());
            let lacking = source.keys().filter(|key| !mirror.contains_key(*key));
            assert_eq!(findings, [], "{name} {scope}");
            assert_eq!(
                Vec::from_iter(left_behind.iter().map(|it| &it.key)),
                Vec::from_iter(lacking),
                "{name} {scope}"
            );
        }
    }
}

#[tokio::test]
async fn strange_objects_are_copied_left_behind_or_reported_by_their_kind() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    table.begin(2, "commit");
    let uncommitted = f(2);
    let mut left = vec![
        (".hoodie/.heartbeat/1", Reason::Scratch),
        (
            ".hoodie/archived/.commits_.archive.1_1-0-1",
            Reason::Superseded,
        ),
        (".hoodie/attic/.commits_.archive.2", Reason::Superseded),
        ("_SUCCESS", Reason::Scratch),
        ("_delta_log/00000000000000000000.json", Reason::OtherFormat),
        ("metadata/v1.metadata.json", Reason::OtherFormat),
        ("p/.x.parquet.crc", Reason::Scratch),
        (uncommitted.as_str(), Reason::Uncommitted),
    ];
    let (copied, reported) = (
        ["README.md", "p/report_final_2026.csv"],
        [".hoodie/new/x", "p//x"],
    );
    let keys = left
        .iter()
        .map(|(key, _)| key)
        .chain(&copied)
        .chain(&reported);
    keys.for_each(|key| rig.put(key, "x"));

    let warnings = rig.sync().await.warnings;
    assert!(copied.iter().all(|key| rig.mirror().contains_key(*key)));
    let is_warned_of = |key: &&str| warnings.iter().any(|it| it.object.ends_with(key));
    assert!(reported.iter().all(is_warned_of), "{warnings:?}");
    let (findings, mut left_behind) = account(&rig, Look::Sizes).await;
    let notes = findings.iter().map(|it| (it.key.as_str(), it.verdict));
    assert_eq!(
        Vec::from_iter(notes),
        reported.map(|key| (key, Verdict::Note))
    );
    left.sort();
    left_behind.sort();
    let reasons = left_behind.iter().map(|it| (it.key.as_str(), it.reason));
    assert_eq!(Vec::from_iter(reasons), left);

    rig.put("NOTICE", "x");
    rig.remove("README.md");
    rig.scrub().await;
    assert!(rig.mirror().contains_key("NOTICE") && !rig.mirror().contains_key("README.md"));
    assert_eq!(
        rig.kept(reserved::ASIDE),
        [("README.md".to_owned(), "x".into())]
    );
}
