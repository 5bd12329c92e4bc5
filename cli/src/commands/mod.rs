//! A subcommand is a module with `Args` and `run`, and one line in the list below.

use crate::app::App;
use crate::exit::Result;

mod catalog;
mod completions;
mod doctor;
mod drill;
mod dry_run;
mod failback;
mod next_steps;
mod pause;
mod promote;
mod purge;
mod repair;
mod report;
mod restore;
mod resume;
mod resync;
mod splits;
mod status;
mod subscribe;
mod subscriptions;
mod sync;
mod timeline;
mod unlock;
mod unsubscribe;
mod verify;
mod watch;

macro_rules! commands {
    ($($job:literal: $($variant:ident => $module:ident,)*)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($($variant($module::Args),)*)*
        }

        /// The headings of `--help`, each with its commands.
        pub const JOBS: &[(&str, &[&str])] = &[$(($job, &[$(stringify!($module),)*]),)*];

        impl Command {
            pub async fn run(self, app: &App) -> Result {
                match self {
                    $($(Self::$variant(args) => Box::pin($module::run(args, app)).await,)*)*
                }
            }
        }
    };
}

// In the order of `--help`.
commands! {
    "Mirror tables":
    Sync => sync,
    Watch => watch,
    Subscribe => subscribe,
    Unsubscribe => unsubscribe,
    Subscriptions => subscriptions,

    "Keep mirrors running":
    Status => status,
    Doctor => doctor,
    Pause => pause,
    Resume => resume,
    Resync => resync,
    Unlock => unlock,

    "Check and recover":
    Verify => verify,
    Catalog => catalog,
    Drill => drill,
    Promote => promote,
    Failback => failback,
    Restore => restore,
    Repair => repair,
    Purge => purge,

    "Look inside tables":
    Timeline => timeline,
    Report => report,
    Splits => splits,

    "Set up your shell":
    Completions => completions,
}
