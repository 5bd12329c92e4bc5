//! Atomic and conditional changes to a folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lakemirror_engine::store::StoreResult;
use lakemirror_engine::{Condition, StoreError, StoreErrorKind, Transfer};

use super::draft::Draft;
use super::read::Opened;
use super::root::{Root, etag, present};

/// A delete prunes empty folders, and may take one just as a write needs it.
const PRUNING_RACES: usize = 16;

pub fn put(root: &Root, key: &str, bytes: &[u8], condition: &Condition) -> StoreResult<String> {
    if let Some(folder) = key.strip_suffix('/').filter(|_| bytes.is_empty()) {
        let path = root.path_of("write", folder)?;
        // It refuses a link on the way.
        let made = nearest_folder(root, key).and_then(|_| fs::create_dir_all(path));
        return made
            .map(|()| String::new())
            .map_err(root.failure("write", key));
    }
    let draft = begin(root, key)?;
    let written = draft.file().write_all(bytes);
    written.map_err(root.failure("write", key))?;
    // The kernel's own stamps are milliseconds apart: too coarse to tell two puts' ETags apart.
    finish(root, key, draft, SystemTime::now(), condition)
}

pub fn copy(origin: &Root, from: &Transfer, root: &Root, key: &str) -> StoreResult<()> {
    let changed = || {
        let detail = "it is gone or has changed";
        origin.error(StoreErrorKind::OriginChanged, "copy", &from.key, detail)
    };
    let pinned = |it: &Opened| {
        from.etag
            .as_ref()
            .is_none_or(|pin| *pin == etag(&it.metadata))
    };
    let mut opened = Opened::new(origin, &from.key)?
        .filter(pinned)
        .ok_or_else(changed)?;
    let (draft, failure) = (begin(root, key)?, root.failure("copy", key));
    if opened.metadata.len() > 0 {
        io::copy(&mut opened.file, &mut draft.file()).map_err(&failure)?;
        if opened.has_changed()? {
            return Err(changed());
        }
    }
    let modified = opened.metadata.modified().map_err(failure)?;
    finish(root, key, draft, modified, &Condition::Always).map(drop)
}

/// No folder is made until the draft is finished, so a failed write leaves none behind.
pub fn begin(root: &Root, key: &str) -> StoreResult<Draft> {
    root.path_of("write", key)?;
    despite_pruning(|| Draft::new_in(&nearest_folder(root, key)?))
        .map_err(root.failure("write", key))
}

/// Gives the draft its key, and returns its ETag.
pub fn finish(
    root: &Root,
    key: &str,
    mut draft: Draft,
    modified: SystemTime,
    condition: &Condition,
) -> StoreResult<String> {
    let path = root.path.join(key);
    let mut publish = || {
        draft.file().set_modified(modified)?;
        if !despite_pruning(|| place(&mut draft, &path, condition))? {
            return Ok(None);
        }
        draft.metadata().map(Some)
    };
    match publish().map_err(root.failure("write", key))? {
        Some(file) => Ok(etag(&file)),
        None => Err(condition_failed(root, "write", key)),
    }
}

/// `false` if the condition is.
fn place(draft: &mut Draft, path: &Path, condition: &Condition) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(path);
    if let Condition::Matches(wanted) = condition {
        let Some(_lock) = lock(folder)? else {
            return Ok(false);
        };
        if current_etag(path)?.as_ref() != Some(wanted) {
            return Ok(false);
        }
        return draft.replace(folder, path).map(|()| true);
    }
    match draft.create(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder).or_else(|error| match error.kind() {
                // Another write made it, and a delete has pruned it since.
                ErrorKind::AlreadyExists => Ok(()),
                _ => Err(error),
            })?;
            Err(error)
        }
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        Err(_) if *condition == Condition::Absent => Ok(false),
        Err(_) => {
            let _lock = lock(folder)?;
            draft.replace(folder, path).map(|()| true)
        }
    }
}

pub fn rename(root: &Root, key: &str, to: &str) -> StoreResult<()> {
    let (path, target) = (root.path_of("copy", key)?, root.path_of("write", to)?);
    let moved = despite_pruning(|| {
        nearest_folder(root, key)?;
        nearest_folder(root, to)?;
        if current_etag(&path)?.is_none() {
            return Ok(false);
        }
        fs::create_dir_all(target.parent().unwrap_or(&target))?;
        fs::rename(&path, &target).map(|()| true)
    });
    match moved.map_err(root.failure("copy", key))? {
        true => Ok(()),
        false => Err(root.error(StoreErrorKind::OriginChanged, "copy", key, "it is gone")),
    }
}

pub fn delete(root: &Root, key: &str, if_match: Option<&str>) -> StoreResult<()> {
    let path = root.path_of("delete", key)?;
    let remove = || {
        let folder = nearest_folder(root, key)?;
        let _lock = if_match.map(|_| lock(&folder)).transpose()?;
        match current_etag(&path)? {
            Some(current) if if_match.is_some_and(|wanted| wanted != current) => Ok(false),
            Some(_) => present(fs::remove_file(&path)).map(|_| true),
            None => Ok(true),
        }
    };
    if !remove().map_err(root.failure("delete", key))? {
        return Err(condition_failed(root, "delete", key));
    }
    for (end, _) in key.rmatch_indices('/') {
        if fs::remove_dir(root.path.join(&key[..end])).is_err() {
            break;
        }
    }
    Ok(())
}

/// The deepest of the key's folders that exists. A link on the way is refused: it might lead into
/// the source.
fn nearest_folder(root: &Root, key: &str) -> io::Result<PathBuf> {
    let mut nearest = None;
    for (end, _) in key.match_indices('/') {
        let folder = root.path.join(&key[..end]);
        match present(fs::symlink_metadata(&folder))? {
            Some(entry) if entry.is_symlink() => {
                return Err(io::Error::other(format!(
                    "{} is a symbolic link, and a mirror is never changed through one",
                    folder.display()
                )));
            }
            Some(entry) if entry.is_dir() => nearest = Some(folder),
            _ => break,
        }
    }
    let above = || {
        root.path
            .ancestors()
            .find(|it| it.exists())
            .map(Path::to_owned)
    };
    nearest.or_else(above).ok_or(ErrorKind::NotFound.into())
}

/// Makes a comparison and the change after it one step, among all processes.
fn lock(folder: &Path) -> io::Result<Option<File>> {
    let locked = present(File::open(folder))?.map(|file| file.lock().map(|()| file));
    locked.transpose()
}

fn current_etag(path: &Path) -> io::Result<Option<String>> {
    let file = present(fs::metadata(path))?.filter(fs::Metadata::is_file);
    Ok(file.as_ref().map(etag))
}

fn despite_pruning<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..PRUNING_RACES {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => return result,
        }
    }
    attempt()
}

fn condition_failed(root: &Root, action: &'static str, key: &str) -> StoreError {
    root.error(
        StoreErrorKind::ConditionFailed,
        action,
        key,
        "it has changed",
    )
}
