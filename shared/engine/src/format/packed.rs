//! Instants in a fifth of the memory, as a table's history can have millions.

use chrono::TimeDelta;
use serde::Deserialize;

use crate::clock::Time;
use crate::format::activity::{History, Instant, Kind, Origin, State};

/// An [`Instant`] as bytes. They are never stored, so their layout may change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackedInstant(Box<[u8]>);

/// The first fields of an [`Instant`], in their order. Reading them allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Head<'a> {
    pub requested: &'a str,
    pub completed: Option<&'a str>,
    pub label: Option<&'a str>,
    pub action: &'a str,
    pub operation: Option<&'a str>,
    pub kind: Kind,
    pub state: State,
    pub archived: bool,
    pub origin: Origin,
    #[serde(with = "chrono::serde::ts_milliseconds_option")]
    pub started: Option<Time>,
    pub duration: Option<TimeDelta>,
}

#[expect(clippy::expect_used, reason = "the bytes are this type's own")]
impl PackedInstant {
    pub fn new(instant: &Instant) -> Self {
        let bytes = postcard::to_extend(instant, Vec::with_capacity(256));
        // A copy, as an allocator may not give back the rest of a buffer that shrinks.
        Self(bytes.expect("an instant can be packed").as_slice().into())
    }

    pub fn unpack(&self) -> Instant {
        self.read()
    }

    pub fn head(&self) -> Head<'_> {
        self.read()
    }

    pub fn requested(&self) -> &str {
        self.read()
    }

    fn read<'a, T: Deserialize<'a>>(&'a self) -> T {
        postcard::from_bytes(&self.0).expect("a packed instant can be read")
    }
}

/// A [`History`] whose instants are packed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedHistory {
    /// All but its instants.
    pub about: History,
    pub instants: Vec<PackedInstant>,
}

impl From<History> for PackedHistory {
    fn from(mut about: History) -> Self {
        let instants = std::mem::take(&mut about.instants);
        let instants = instants.iter().map(PackedInstant::new).collect();
        Self { about, instants }
    }
}

impl From<PackedHistory> for History {
    fn from(PackedHistory { about, instants }: PackedHistory) -> Self {
        let instants = instants.into_iter().map(|it| it.unpack()).collect();
        Self { instants, ..about }
    }
}

#[test]
fn an_instant_comes_back_whole_and_its_head_agrees() {
    use crate::format::activity::{Changes, Effect, Files, PartitionChange, parse_digits};

    let partition = |day| PartitionChange {
        name: format!("day=2026-03-0{day}"),
        effect: Effect::Replaced,
        written: Files {
            count: 2,
            bytes: 120_000_000,
        },
    };
    let instant = Instant {
        requested: "99991231235959999".to_owned(),
        completed: Some("20260301000002000".to_owned()),
        label: None,
        action: "commit".to_owned(),
        operation: Some("upsert".to_owned()),
        kind: Kind::Clustering,
        state: State::Inflight,
        archived: true,
        origin: Origin::SetAside(3),
        started: parse_digits("99991231235959999"),
        duration: Some(TimeDelta::milliseconds(-1500)),
        changes: Some(Changes {
            partitions: (1..=3).map(partition).collect(),
            ..Changes::default()
        }),
        damaged: true,
    };
    let packed = PackedInstant::new(&instant);
    assert_eq!(packed.unpack(), instant);
    assert!(packed.0.len() < 176, "{}", packed.0.len());
    let head = packed.head();
    assert_eq!(
        (head.requested, packed.requested()),
        (&*instant.requested, &*instant.requested)
    );
    assert_eq!((head.action, head.operation), ("commit", Some("upsert")));
    assert_eq!(
        (head.kind, head.state, head.origin),
        (instant.kind, instant.state, instant.origin)
    );
    assert_eq!(
        (head.started, head.duration),
        (instant.started, instant.duration)
    );
}
