//! The `lakemirror` command: flags and rendering around the engine.

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod app;
mod catalogs;
mod clock;
mod commands;
mod confirm;
mod cost;
mod dates;
mod exit;
mod exposure;
mod flags;
mod help;
mod human;
mod locations;
mod output;
mod passes;
mod points;
mod progress;
mod selection;
mod sides;
mod skipped;
mod stop;
mod surviving_state;
mod tables;

use std::process::ExitCode;

use clap::Parser;
use lakemirror_runtime::StateLocation;

use app::App;
use exit::Failure;
use output::Output;

/// With the system's allocator, reading a long history takes much longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  lakemirror sync ./lake ./audit                        # mirror the timelines under a folder
  lakemirror sync s3://lake s3://standby --scope table  # make a replica that engines can read
  lakemirror watch s3://lake/sales ./audit              # keep mirroring until stopped
  lakemirror status --state dynamodb://TABLE            # see how a deployed stack's tables stand

A location is a folder, s3://bucket/prefix, az://container@account/prefix or gs://bucket/prefix.
Each cloud's settings come its usual way, including AWS_PROFILE and AWS_ENDPOINT_URL.

Exit codes: 0 all is well; 1 a table failed, is held or differs; 2 wrong usage.";

/// Keeps a mirror of Apache Hudi and Paimon tables that is valid after every write
#[derive(Parser)]
#[command(name = "lakemirror", version, after_help = EXAMPLES, max_term_width = 110)]
#[command(help_template = help::template())]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    /// Where leases and checkpoints are kept [default: ~/.local/state/lakemirror/state.db]
    #[arg(long, global = true, env = "LAKEMIRROR_STATE", display_order = 100)]
    #[arg(value_name = "FILE|dynamodb://TABLE")]
    state: Option<StateLocation>,

    /// Print results as one JSON object a line
    #[arg(long, global = true, display_order = 100)]
    json: bool,

    #[command(flatten)]
    sides: sides::Sides,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli {
        command,
        state,
        json,
        sides,
    } = Cli::parse();
    let app = App::new(Output::new(json), state, sides);
    app.output.receive_logs();
    let ended = command.run(&app).await;
    let exit = match ended.and_then(|exit| app.output.finish().map(|()| exit)) {
        Ok(exit) => exit,
        Err(Failure { exit, problem }) => {
            app.output.error(problem);
            exit
        }
    };
    exit.into()
}

#[test]
fn the_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}

#[test]
fn every_argument_has_help_in_one_style() {
    let mut commands = vec![<Cli as clap::CommandFactory>::command()];
    while let Some(command) = commands.pop() {
        let helps = command.get_arguments().map(|it| it.get_help());
        for help in helps.chain([command.get_about()]) {
            let help = help.map(ToString::to_string).unwrap_or_default();
            let starts_well = help.starts_with(|first: char| !first.is_lowercase());
            assert!(starts_well && !help.ends_with('.'), "{command}: `{help}`");
        }
        commands.extend(command.get_subcommands().cloned());
    }
}
