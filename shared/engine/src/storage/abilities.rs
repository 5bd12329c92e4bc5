//! What a store says that it can do. `doctor` tries whether that is so.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Yes,
    No,
    /// It depends on the server.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Abilities {
    /// A put can demand that its key is absent, or unchanged.
    pub conditional_writes: Support,
    /// A delete can demand that its key is unchanged.
    pub conditional_deletes: Support,
    /// A copy keeps its origin's modification time.
    pub kept_times: Support,
    /// Listings come in the byte order of their keys, from any key on.
    pub ordered_listings: Support,
}

impl Abilities {
    /// Those of S3 itself.
    pub const OBJECT_STORE: Self = Self {
        conditional_writes: Support::Yes,
        conditional_deletes: Support::Yes,
        kept_times: Support::No,
        ordered_listings: Support::Yes,
    };
}

impl From<bool> for Support {
    fn from(is_supported: bool) -> Self {
        match is_supported {
            true => Self::Yes,
            false => Self::No,
        }
    }
}
