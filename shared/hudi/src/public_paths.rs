//! The paths under which the decoders are public. They stay, wherever the code moves.

pub use lakemirror_avro::Malformed;

pub use crate::codec::java_properties;
pub use crate::table::{data_file, layout, listing, properties, timeline};

/// Streams JSON and Avro metadata as paths and leaves.
pub mod document {
    pub use lakemirror_avro::{ITEM, Leaf, Visit, walk};

    /// Avro values without a container.
    pub mod avro {
        pub use lakemirror_avro::Schema;
    }
}

/// Archived instants: V1 archive files and the V2 history tree.
pub mod history {
    pub use crate::codec::{history_rows as rows, log_blocks as archive};
    pub use crate::table::archive::{Contents, replaced_groups};
    pub use crate::table::manifest;
}

/// What commits, cleans, rollbacks and restores say.
pub mod metadata {
    pub use crate::table::instant::{
        Unreadable, clean, commit, damaged, read_commit, undo, walk_file,
    };
}
