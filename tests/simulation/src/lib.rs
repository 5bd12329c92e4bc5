//! Runs the real engine and a real planner against a model writer, under faults, from one seed.
//!
//! A [`Model`] scripts a table's life one request at a time, and judges the mirror after every
//! write by its own record. Everything else here knows no table format: [`Simulation`] plays the
//! script on paused tokio, delivers its events through a model queue and breaks requests.

mod delivery;
mod ending;
mod excuse;
mod faults;
mod hudi;
mod invocation;
mod keeping;
mod model;
mod paimon;
mod retention;
mod rng;
mod run;
mod saboteur;
mod state;
mod store;
mod tally;
mod world;

pub use excuse::{Excuse, Excuses, Granted};
pub use faults::{Faults, Storm};
pub use hudi::HudiModel;
pub use model::{Ending, Files, MirrorWrite, Model, Setup, SourceRequest, Verdict};
pub use paimon::PaimonModel;
pub use rng::Rng;
pub use run::{Failure, Run, Simulation};
pub use saboteur::{DeliveryFaults, Replanning, Saboteur, Tampering};
pub use tally::Tally;
pub use world::START;

// The names of the first release.
pub use {DeliveryFaults as Habits, Faults as Weather, Rng as Dice};
