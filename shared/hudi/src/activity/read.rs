//! Reading every place where a table keeps instants.

use lakemirror_engine::history::{History, Kept, Origin, PackedHistory, Query, list_kept};
use lakemirror_engine::{Reader, Result};

use super::completion_times::CompletionTimes;
use super::merge::{Merged, damaged};
use super::{active, archived};
use crate::table::layout::{Key, Layout, PROPERTIES};
use crate::table::listing::Listed;
use crate::table::properties::{Properties, PropertiesFile};
use crate::table::timeline::{InstantFile, Timeline};

const UNKNOWN_COMPLETIONS: &str = "Version 6 takes an active instant's completion time from its \
    file's modification time, which this copy did not keep. It shows once the instant is archived.";

pub(crate) async fn read(table: &Reader, query: &Query) -> Result<PackedHistory> {
    let mut merged = Merged::default();
    let file = match PropertiesFile::read(table).await? {
        Ok(file) => Some(file),
        Err(cause) => {
            merged.damage.push(damaged(table, PROPERTIES, cause));
            None
        }
    };
    let own = file.as_ref().map(|file| file.properties.layout.clone());
    let own = own.unwrap_or_else(Layout::default_v2);
    // An upgrade moves instants before it changes the properties, and leaves the old archives.
    let other = own.counterpart();
    let layouts = [own, other];

    let mut completions = CompletionTimes::of(table, &mut merged).await?;
    let mut caveats = Vec::new();
    // Active before archived: an instant that is archived meanwhile is then met twice, not never.
    for layout in &layouts {
        let timeline = Listed::read(table, layout).await?.timeline;
        completions.calibrate(&timeline);
        if completions.hides_completions(&timeline) {
            caveats = vec![UNKNOWN_COMPLETIONS.to_owned()];
        }
        merged.absorb(active::read(table, &timeline, &completions, query).await?);
    }
    merged.absorb(archived::read(table, &layouts, file.as_ref(), query).await?);

    let (mut instants, mut damage) = (Vec::new(), Vec::new());
    if query.kept {
        for (origin, files) in list_kept(table).await? {
            let mut kept = read_kept(table, files, &layouts, &completions, query).await?;
            if matches!(origin, Origin::SetAside(_)) {
                kept.forget_copies_of(&mut merged);
            }
            damage.append(&mut kept.damage);
            instants.extend(kept.into_instants(origin));
        }
    }
    damage.append(&mut merged.damage);
    instants.extend(merged.into_instants(Origin::Live));
    if query.kept {
        instants.sort_by(|a, b| a.requested().cmp(b.requested()));
    }
    let about = History {
        description: describe(file.as_ref().map(|file| &file.properties)),
        records_cleans: true,
        instants: Vec::new(),
        damage,
        caveats,
    };
    Ok(PackedHistory { about, instants })
}

async fn read_kept(
    table: &Reader,
    files: Vec<Kept>,
    layouts: &[Layout],
    completions: &CompletionTimes,
    query: &Query,
) -> Result<Merged> {
    let (mut timeline, mut archives) = (Timeline::default(), Vec::new());
    for Kept { original, object } in files {
        let mut classes = layouts.iter().map(|layout| layout.classify(&original));
        match classes.find(|class| *class != Key::NotOurs) {
            Some(Key::Instant(name)) => timeline.add(InstantFile { name, object }),
            Some(Key::Archive(_) | Key::HistoryFile(_)) => archives.push((object.key, original)),
            _ => {}
        }
    }
    let mut merged = active::read(table, &timeline, completions, query).await?;
    merged.absorb(archived::read_files(table, &archives, query).await?);
    Ok(merged)
}

fn describe(properties: Option<&Properties>) -> String {
    match properties {
        Some(it) if it.is_merge_on_read() => format!("Hudi {}, merge-on-read", it.version),
        Some(it) => format!("Hudi {}, copy-on-write", it.version),
        None => "Hudi".to_owned(),
    }
}
