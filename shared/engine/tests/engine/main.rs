//! The engine's own rules, on a toy format.

mod late_deletes;
mod rig;
mod scrubs;
mod second_look;
mod shares;
mod sky;
mod tenancy;
mod weather;
