//! Asking before a step that cannot be taken back.

use std::io::BufRead;

use lakemirror_engine::Problem;

use crate::app::App;
use crate::exit::Result;

/// Anything but a yes is a no, the end of the input too.
pub fn confirm(app: &App, question: &str) -> Result<()> {
    app.output.note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    let read = std::io::stdin().lock().read_line(&mut answer);
    match read.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        true => Ok(()),
        false => Err(Problem::refused(
            "not confirmed",
            "nothing was changed",
            "Answer `yes`, or pass --yes",
        )
        .into()),
    }
}
