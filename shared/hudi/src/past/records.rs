//! The files under `.hoodie/` that a mirror holds of one generation, live or not.

use chrono::NaiveDateTime;
use lakemirror_engine::past::{Held, Holdings, Place};
use lakemirror_engine::{Result, Time};

use crate::table::auxiliary::is_auxiliary;
use crate::table::layout::{Key, Layout, META, METADATA_TABLE, PROPERTIES};
use crate::table::properties::{PROPERTIES_LIMIT, Properties, PropertiesFile};
use crate::table::timeline::{Action, InstantName, State};

pub(super) struct Records {
    pub generation: u32,
    /// Every version of the properties, oldest first. There is at least one.
    pub properties: Vec<SavedProperties>,
    /// The safest place first.
    pub instants: Vec<(InstantName, Held)>,
    pub archives: Vec<Held>,
    pub auxiliary: Vec<Held>,
}

pub(super) struct SavedProperties {
    pub file: PropertiesFile,
    /// On the clock of the instants, if the file says.
    pub saved: Option<Time>,
}

impl Records {
    /// `None` if that generation was no Hudi table.
    pub async fn of(holdings: &Holdings, generation: u32) -> Result<Option<Self>> {
        let mut held = Vec::new();
        for it in holdings.iter() {
            let it = it?;
            if it.generation == generation
                && it.key.starts_with(META)
                && !it.key.starts_with(METADATA_TABLE)
            {
                held.push(it);
            }
        }
        held.sort_by_key(|it| it.place);
        let properties = read_properties(holdings, &held).await?;
        let Some(newest) = properties.last().map(|it| it.file.properties.clone()) else {
            return Ok(None);
        };
        let mut layouts: Vec<Layout> = properties
            .iter()
            .map(|it| it.file.properties.layout.clone())
            .collect();
        layouts.push(newest.layout.counterpart());
        let mut records = Self {
            generation,
            properties,
            instants: Vec::new(),
            archives: Vec::new(),
            auxiliary: Vec::new(),
        };
        for it in held {
            let mut classes = layouts.iter().map(|layout| layout.classify(&it.key));
            match classes.find(|class| *class != Key::NotOurs) {
                Some(Key::Instant(name)) => records.instants.push((name, it)),
                Some(Key::Archive(_) | Key::HistoryFile(_)) => records.archives.push(it),
                None if is_auxiliary(&it.key, &newest) => records.auxiliary.push(it),
                _ => {}
            }
        }
        Ok(Some(records))
    }

    /// The requested time of the oldest completed write on the last active timeline.
    pub fn first_active_write(&self) -> Option<&str> {
        let saved = |time: &str| {
            self.instants.iter().any(|(name, held)| {
                name.requested == time && name.action == Action::Savepoint && is_in_table(held)
            })
        };
        let writes = self.instants.iter().filter(|(name, held)| {
            is_in_table(held) && name.action.is_write() && name.state == State::Completed
        });
        let mut times: Vec<&str> = writes.map(|(name, _)| name.requested.as_str()).collect();
        times.sort_unstable();
        // Archival may pass a savepoint, so a saved commit is not the start.
        times
            .iter()
            .find(|time| !saved(time))
            .or(times.last())
            .copied()
    }
}

pub(super) fn is_in_table(held: &Held) -> bool {
    matches!(held.place, Place::Live | Place::Retired)
}

async fn read_properties(holdings: &Holdings, held: &[Held]) -> Result<Vec<SavedProperties>> {
    let mut versions: Vec<&Held> = held.iter().filter(|it| it.key == PROPERTIES).collect();
    versions.sort_by_key(|it| (it.place != Place::Aside, it.object.modified));
    let (reader, mut found) = (holdings.reader(), Vec::new());
    for version in versions {
        if let Some(fetched) = reader.read(&version.object.key, PROPERTIES_LIMIT).await?
            && let Ok(properties) = Properties::parse(&fetched.bytes)
        {
            found.push(SavedProperties {
                saved: saved_at(&fetched.bytes, &properties),
                file: PropertiesFile {
                    fetched,
                    properties,
                },
            });
        }
    }
    Ok(found)
}

/// Hudi starts the file with `#Updated at` and the time in UTC, and Java adds the local time.
fn saved_at(bytes: &[u8], properties: &Properties) -> Option<Time> {
    let text = String::from_utf8_lossy(bytes);
    let mut comments = text.lines().map_while(|line| line.strip_prefix('#'));
    let zone = properties.get("hoodie.table.timeline.timezone");
    if zone.is_some_and(|zone| zone.eq_ignore_ascii_case("UTC")) {
        return comments.find_map(|line| line.rsplit(' ').next()?.parse().ok());
    }
    let local = |line| NaiveDateTime::parse_from_str(line, "%a %b %d %T %Z %Y").ok();
    Some(comments.find_map(local)?.and_utc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_saving_is_on_the_clock_of_the_instants() {
        let saved = |zone: &str| {
            let text = format!(
                "#Updated at 2026-01-02T03:04:05.678Z\n#Fri Jan 02 12:04:05 JST 2026\n\
                 hoodie.table.name=t\nhoodie.table.type=COPY_ON_WRITE\nhoodie.table.version=6\n\
                 hoodie.table.timeline.timezone={zone}\n"
            );
            let properties = Properties::parse(text.as_bytes()).unwrap();
            saved_at(text.as_bytes(), &properties).unwrap().to_string()
        };
        assert_eq!(saved("UTC"), "2026-01-02 03:04:05.678 UTC");
        assert_eq!(saved("LOCAL"), "2026-01-02 12:04:05 UTC");
    }
}
