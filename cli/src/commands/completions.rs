use clap::CommandFactory;
use clap_complete::Shell;

use crate::app::App;
use crate::exit::{Exit, Result};

const EXAMPLES: &str = "\
Examples:
  lakemirror completions bash > ~/.local/share/bash-completion/completions/lakemirror
  lakemirror completions zsh > ~/.zfunc/_lakemirror";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell that will read it
    shell: Shell,
}

pub async fn run(args: Args, app: &App) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Cli::command(),
        "lakemirror",
        &mut script,
    );
    app.output.raw(script);
    Ok(Exit::Success)
}
