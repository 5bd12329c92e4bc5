//! Seeing through symbolic links.

use std::path::{Path, PathBuf};

use lakemirror_engine::{Location, Problem, Result};

/// Where an absolute path really leads, whether or not all of it exists.
pub fn real_location(path: &Path) -> Result<Location> {
    let real = real_path(path);
    let not_text =
        || Problem::invalid(real.display(), "the path is not UTF-8", "Rename the folder");
    Location::parse(real.to_str().ok_or_else(not_text)?)
}

/// Resolves as much of the path as exists.
fn real_path(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => {
            let joined = real_path(parent).join(name);
            joined.canonicalize().unwrap_or(joined)
        }
        // It ends in `..`, after a folder that does not exist.
        (Some(parent), None) => {
            let mut above = real_path(parent);
            above.pop();
            above
        }
        (None, _) => path.to_owned(),
    }
}
