//! What a mirror says of itself: whose it is, and what it is going through.

pub mod marker;
pub mod ownership;
pub mod verify;
