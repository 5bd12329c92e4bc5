//! The mirrors that a state store knows, those in trouble first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indicatif::HumanCount;
use lakemirror_engine::fleet::Recorded;
use lakemirror_engine::state::SkippedRecord;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::sweep::Swept;
use lakemirror_engine::{Location, Scope, TableState};

use crate::app::App;
use crate::commands::status::{self, Standing};
use crate::exit::Result;
use crate::human;
use crate::output::printable;
use crate::selection::Selection;
use crate::skipped;

/// Of each list, the rest is folded away.
pub const TROUBLES_SHOWN: usize = 8;
pub const MIRRORS_SHOWN: usize = 12;
pub const GAPS_SHOWN: usize = 5;

const UNKNOWN: &str = "–";

/// Every text in it is printable.
pub struct Fleet {
    /// Where the figures come from.
    pub basis: String,
    pub tiles: Vec<Tile>,
    pub troubles: Vec<Trouble>,
    pub mirrors: Vec<Mirror>,
    pub gaps: Vec<Gap>,
}

pub struct Tile {
    pub name: &'static str,
    pub value: String,
    pub tone: &'static str,
}

/// A table that needs a look.
pub struct Trouble {
    pub table: String,
    pub tone: &'static str,
    pub state: String,
    pub details: Vec<(&'static str, String)>,
}

pub struct Mirror {
    pub table: String,
    pub location: String,
    pub tone: &'static str,
    pub state: String,
    pub lag: String,
    pub last_contact: String,
    pub last_scrub: String,
    pub restore_window: String,
}

/// Folders that are not mirrored, for one reason.
pub struct Gap {
    pub what: String,
    pub places: Vec<String>,
}

/// Which of the state's tables the page is about.
pub struct Extent {
    /// Above the sources or above the mirrors.
    pub root: Option<Location>,
    pub filter: Filter,
}

impl Extent {
    /// `name` is the path under the subscription, which the globs match where there is no root.
    fn holds(&self, source: Option<&Location>, mirror: &Location, name: &str) -> bool {
        let path = match &self.root {
            None => Some(name),
            Some(root) => (source.and_then(|it| root.relative(it))).or(root.relative(mirror)),
        };
        path.is_some_and(|path| self.filter.accepts(path))
    }
}

impl Fleet {
    pub async fn read(app: &App, extent: &Extent, offline: bool) -> Result<Self> {
        let engine = app.reading_engine().await?;
        let all = Selection {
            location: None,
            mirror: None,
        };
        let mut tables = all.tables(app, &engine).await?;
        tables.retain(|it| {
            let source = it.record.checkpoint.source.as_ref();
            extent.holds(source, &it.record.mirror, &it.name())
        });
        let mut skipped = all.skipped(app, &engine).await?;
        skipped.retain(|it| extent.holds(Some(&it.source), &it.mirror, &skipped::name(it)));
        let mut standings = status::standings(app, &engine, &tables, offline).await?;
        standings.sort_by_key(|it| (urgency(it), Reverse(it.lag())));
        let sweeps = Swept::load_all(engine.state.as_ref()).await?;
        let freshness = match standings
            .iter()
            .filter(|it| it.source_error.is_some())
            .count()
        {
            _ if offline => "as passes last recorded them".to_owned(),
            0 => "checked against their sources".to_owned(),
            unasked => format!(
                "the source of {} could not be asked",
                human::count(unasked, "table")
            ),
        };
        let troubled = standings.iter().filter(|it| urgency(it) != Urgency::None);
        Ok(Self {
            basis: printable(format_args!("{} · {freshness}", app.state_location()?)),
            tiles: tiles(&standings),
            troubles: troubled.map(Trouble::new).collect(),
            mirrors: standings.iter().map(Mirror::new).collect(),
            gaps: gaps(&tables, &skipped, &sweeps),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Held,
    Failed,
    AtRisk,
    Lagging,
    Paused,
    Backfilling,
    Remarked,
    None,
}

fn urgency(table: &Standing) -> Urgency {
    let was_mended = table.last_scrub.as_ref().is_some_and(|it| it.mended > 0);
    match table.state {
        TableState::Held => Urgency::Held,
        TableState::Failed => Urgency::Failed,
        _ if table.is_at_risk() => Urgency::AtRisk,
        TableState::Behind => Urgency::Lagging,
        TableState::Paused => Urgency::Paused,
        TableState::Backfilling => Urgency::Backfilling,
        _ if was_mended || !table.warnings.is_empty() => Urgency::Remarked,
        TableState::InSync | TableState::Promoted => Urgency::None,
    }
}

/// A class of the style sheet.
fn tone(table: &Standing) -> &'static str {
    match urgency(table) {
        Urgency::Held | Urgency::Failed | Urgency::AtRisk => "problem",
        Urgency::Lagging | Urgency::Paused | Urgency::Remarked => "warning",
        Urgency::None if table.state == TableState::InSync => "well",
        Urgency::Backfilling | Urgency::None => "note",
    }
}

fn state(table: &Standing) -> String {
    table.state.name().replace('_', " ")
}

fn tiles(tables: &[Standing]) -> Vec<Tile> {
    let counted = |name, tone, is_one: &dyn Fn(&Standing) -> bool| {
        let count = tables.iter().filter(|it| is_one(it)).count();
        Tile {
            name,
            value: HumanCount(count as u64).to_string(),
            tone: if count > 0 { tone } else { "" },
        }
    };
    let in_state = |name, tone, state| counted(name, tone, &|it| it.state == state);
    let longest = tables.iter().filter_map(Standing::lag).max();
    vec![
        counted("Mirrors", "", &|_| true),
        in_state("In sync", "well", TableState::InSync),
        in_state("Held", "problem", TableState::Held),
        in_state("Failed", "problem", TableState::Failed),
        counted("Low margin", "problem", &Standing::is_at_risk),
        in_state("Behind", "warning", TableState::Behind),
        in_state("Paused", "warning", TableState::Paused),
        Tile {
            name: "Longest lag",
            value: longest.map_or(UNKNOWN.to_owned(), human::duration),
            tone: "",
        },
    ]
}

impl Trouble {
    fn new(table: &Standing) -> Self {
        let lag = table.lag().filter(|lag| !lag.is_zero());
        let lag = lag.map(|lag| ("lag", human::duration(lag)));
        let details = lag.into_iter().chain(table.details());
        Self {
            table: printable(&table.table),
            tone: tone(table),
            state: state(table),
            details: (details.map(|(label, text)| (label, printable(text)))).collect(),
        }
    }
}

impl Mirror {
    fn new(table: &Standing) -> Self {
        let of_replica = |text| match table.scope {
            Scope::Table => text,
            Scope::Timeline => UNKNOWN.to_owned(),
        };
        let scrubbed = table.last_scrub.as_ref().and_then(|scrub| scrub.finished);
        Self {
            table: printable(&table.table),
            location: printable(&table.mirror),
            tone: tone(table),
            state: state(table),
            lag: match table.lag() {
                None => UNKNOWN.to_owned(),
                Some(lag) if lag.is_zero() => "none".to_owned(),
                Some(lag) => human::duration(lag),
            },
            last_contact: human::ago(table.last_contact),
            last_scrub: of_replica(human::ago(scrubbed)),
            restore_window: of_replica(match &table.kept {
                Some(kept) => kept.window(),
                None => "not retained".to_owned(),
            }),
        }
    }
}

fn gaps(
    tables: &[Recorded],
    skipped: &[SkippedRecord],
    sweeps: &BTreeMap<String, Swept>,
) -> Vec<Gap> {
    let mut gaps = BTreeMap::<String, Vec<String>>::new();
    for record in skipped {
        let alike = gaps.entry(format!(
            "Skipped: {}",
            skipped::description(&record.skipped)
        ));
        alike.or_default().push(printable(&record.source));
    }
    let is_shown = |swept: &&Swept| {
        let mut subscriptions = tables.iter().map(|it| &it.record.checkpoint.subscription);
        subscriptions.any(|id| id.as_ref() == Some(&swept.subscription))
    };
    let problems = sweeps.values().filter(is_shown);
    for problem in problems.filter_map(|it| it.problem.as_ref()) {
        let unsearched = gaps.entry("Folders that cannot be searched".to_owned());
        unsearched.or_default().push(printable(problem));
    }
    for table in tables {
        if table.record.checkpoint.scope == Scope::Timeline {
            let audited = gaps.entry("The data of tables in scope timeline".to_owned());
            audited.or_default().push(printable(table.name()));
        }
    }
    let gap = |(what, places)| Gap { what, places };
    gaps.into_iter().map(gap).collect()
}
