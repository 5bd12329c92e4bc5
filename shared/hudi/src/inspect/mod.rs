//! A table's history: its active timeline, V1 archives and V2 history as one list.

mod active;
mod archived;
mod bare;
mod gather;
mod ledger;
mod mtimes;

use lakemirror_engine::history::{History, Kept, Origin, Query, list_kept};
use lakemirror_engine::{Problem, Reader, Result};

use crate::layout::{Key, Layout, PROPERTIES};
use crate::listing::Listed;
use crate::properties::{Properties, PropertiesFile};
use crate::timeline::{InstantFile, Timeline};
use ledger::Ledger;
use mtimes::Mtimes;

const UNKNOWN_COMPLETIONS: &str = "Version 6 takes an active instant's completion time from its \
    file's modification time, which this copy did not keep. It shows once the instant is archived.";

pub(crate) async fn read(table: &Reader, query: &Query) -> Result<History> {
    let mut ledger = Ledger::default();
    let file = match PropertiesFile::read(table).await? {
        Ok(file) => Some(file),
        Err(cause) => {
            ledger.damage.push(damaged(table, PROPERTIES, cause));
            None
        }
    };
    let own = file.as_ref().map(|file| file.properties.layout.clone());
    let own = own.unwrap_or_else(Layout::default_v2);
    // An upgrade moves instants before it changes the properties, and leaves the old archives.
    let other = own.counterpart();
    let layouts = [own, other];

    let mut mtimes = Mtimes::of(table, &mut ledger).await?;
    let mut caveats = Vec::new();
    // Active before archived: an instant that is archived meanwhile is then met twice, not never.
    for layout in &layouts {
        let timeline = Listed::read(table, layout).await?.timeline;
        mtimes.calibrate(&timeline);
        if mtimes.hides_completions(&timeline) {
            caveats = vec![UNKNOWN_COMPLETIONS.to_owned()];
        }
        ledger.absorb(active::read(table, &timeline, &mtimes, query).await?);
    }
    ledger.absorb(archived::read(table, &layouts, file.as_ref(), query).await?);

    let (mut instants, mut damage) = (Vec::new(), Vec::new());
    if query.kept {
        for (origin, files) in list_kept(table).await? {
            let mut kept = read_kept(table, files, &layouts, &mtimes, query).await?;
            if matches!(origin, Origin::SetAside(_)) {
                kept.forget_copies_of(&mut ledger);
            }
            damage.append(&mut kept.damage);
            instants.extend(kept.into_instants(origin));
        }
    }
    damage.append(&mut ledger.damage);
    instants.extend(ledger.into_instants(Origin::Live));
    if query.kept {
        instants.sort_by(|a, b| a.requested.cmp(&b.requested));
    }
    Ok(History {
        description: describe(file.as_ref().map(|file| &file.properties)),
        records_cleans: true,
        instants,
        damage,
        caveats,
    })
}

async fn read_kept(
    table: &Reader,
    files: Vec<Kept>,
    layouts: &[Layout],
    mtimes: &Mtimes,
    query: &Query,
) -> Result<Ledger> {
    let (mut timeline, mut archives) = (Timeline::default(), Vec::new());
    for Kept { original, object } in files {
        let mut classes = layouts.iter().map(|layout| layout.classify(&original));
        match classes.find(|class| *class != Key::NotOurs) {
            Some(Key::Instant(name)) => timeline.add(InstantFile { name, object }),
            Some(Key::Archive(_)) => archives.push(archived::File::Archive(object.key)),
            Some(Key::HistoryFile(_)) => archives.push(archived::File::Parquet(object.key)),
            _ => {}
        }
    }
    let mut ledger = active::read(table, &timeline, mtimes, query).await?;
    ledger.absorb(archived::read_files(table, &archives, query).await?);
    Ok(ledger)
}

fn describe(properties: Option<&Properties>) -> String {
    match properties {
        Some(it) if it.is_merge_on_read() => format!("Hudi {}, merge-on-read", it.version),
        Some(it) => format!("Hudi {}, copy-on-write", it.version),
        None => "Hudi".to_owned(),
    }
}

fn damaged(table: &Reader, key: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(
        table.url(key),
        format!("the file is damaged: {cause}"),
        "What it holds is left out; check the job that wrote it",
    )
}
