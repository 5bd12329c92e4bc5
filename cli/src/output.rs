//! Results on stdout, everything else on stderr. Text is made safe for a terminal here, as names
//! come from tables that anybody may have written.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use indicatif::{MultiProgress, ProgressBar};
use lakemirror_engine::Problem;
use serde::Serialize;
use serde_json::{Value, json};
use tracing_subscriber::EnvFilter;
use unicode_width::UnicodeWidthStr;

use crate::exit::Result;

const DEFAULT_LOGS: &str = "lakemirror=warn";
/// A write for each line would cost more than making it.
pub const LINES_PER_WRITE: usize = 256;

#[derive(Clone)]
pub struct Output {
    /// `--json` was given.
    pub json: bool,
    bars: MultiProgress,
    stdout_error: Arc<OnceLock<io::Error>>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            bars: MultiProgress::new(),
            stdout_error: Arc::default(),
        }
    }

    /// One result: `value` with `--json`, otherwise `text`.
    pub fn result(&self, value: impl Serialize, text: impl Display) {
        match self.json {
            true => self.json_line(value),
            false => self.line(text),
        }
    }

    pub fn line(&self, text: impl Display) {
        self.raw(format!("{}\n", printable(text)));
    }

    pub fn json_line(&self, value: impl Serialize) {
        self.json_lines([value]);
    }

    /// A line for each value, all in one write.
    pub fn json_lines(&self, values: impl IntoIterator<Item = impl Serialize>) {
        let mut lines = Vec::new();
        for value in values {
            if let Err(error) = serde_json::to_writer(&mut lines, &value) {
                return drop(self.stdout_error.set(error.into()));
            }
            lines.push(b'\n');
        }
        self.raw(lines);
    }

    /// A table's problem, and with `--json` also a failed result: `line` has the fields that name it.
    pub fn failed_table(&self, name: &str, mut line: Value, problem: &Problem) {
        if self.json {
            (line["result"], line["problem"]) = ("failed".into(), json!(problem));
            self.json_line(line);
        }
        self.error(format_args!("table {name}: {problem}"));
    }

    /// Aligned columns, without borders.
    pub fn columns(&self, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let header = Vec::from_iter(header.iter().map(|name| (*name).to_owned()));
        let mut widths = vec![0; header.len()];
        // No width is known before the last row. Until then each is one text, with tabs, which no
        // printable cell holds.
        let mut waiting = Vec::new();
        for mut row in std::iter::once(header).chain(rows) {
            for (cell, width) in row.iter_mut().zip(&mut widths) {
                if !is_plain(cell) {
                    *cell = printable(&cell);
                }
                *width = columns_of(cell).max(*width);
            }
            waiting.push(row.join("\t").into_boxed_str());
        }
        for rows in waiting.chunks(LINES_PER_WRITE) {
            let mut lines = String::new();
            for row in rows {
                for (cell, width) in row.split('\t').zip(&widths) {
                    lines.push_str(cell);
                    lines.extend(std::iter::repeat_n(' ', width - columns_of(cell) + 2));
                }
                lines.truncate(lines.trim_end_matches(' ').len());
                lines.push('\n');
            }
            self.raw(lines);
        }
    }

    /// Writes to stdout as it is. Once the reader has gone, the command carries on in silence.
    pub fn raw(&self, bytes: impl AsRef<[u8]>) {
        let write = || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(bytes.as_ref())?;
            stdout.flush()
        };
        if self.stdout_error.get().is_none()
            && let Err(error) = self.bars.suspend(write)
        {
            let _ = self.stdout_error.set(error);
        }
    }

    pub fn note(&self, text: impl Display) {
        let line = format!("{}\n", printable(text));
        // There is nowhere left to report a broken stderr.
        let _ = self
            .bars
            .suspend(|| io::stderr().write_all(line.as_bytes()));
    }

    pub fn warning(&self, text: impl Display) {
        self.note(format_args!("warning: {text}"));
    }

    pub fn error(&self, text: impl Display) {
        self.note(format_args!("error: {text}"));
    }

    /// Draws a bar below other output, if stderr is a terminal.
    pub fn show(&self, bar: ProgressBar) -> ProgressBar {
        self.bars.add(bar)
    }

    /// `RUST_LOG` chooses what the libraries log; by default, our own warnings.
    pub fn receive_logs(&self) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LOGS.into());
        let output = self.clone();
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(move || LogWriter(output.clone()))
            .with_ansi(false)
            .with_target(false)
            .without_time()
            .init();
    }

    /// Fails if results were lost for another reason than a closed pipe.
    pub fn finish(&self) -> Result<()> {
        match self.stdout_error.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let cause = format!("cannot write the results: {error}");
                Err(Problem::invalid("stdout", cause, "Send them elsewhere").into())
            }
            _ => Ok(()),
        }
    }
}

struct LogWriter(Output);

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        match text.trim().strip_prefix("WARN ") {
            Some(warning) => self.0.warning(warning),
            None => self.0.note(text.trim()),
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes whatever could move the cursor, forge a line or reverse the text.
pub fn printable(text: impl Display) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Its width on a terminal.
fn columns_of(printable: &str) -> usize {
    match printable.is_ascii() {
        true => printable.len(),
        false => printable.width(),
    }
}

#[test]
fn control_characters_are_shown_and_not_obeyed() {
    assert_eq!(
        printable("東京 é\x1b[2J\n\u{9b}\u{202e}"),
        r"東京 é\u{1b}[2J\n\u{9b}\u{202e}"
    );
}
