mod files;
mod json;

use std::path::PathBuf;

use lakemirror_engine::{Marker, Problem, Scope};
use lakemirror_paimon::split::{ClassDescriptor, Envelope, SplitError, SplitFile, Version};
use lakemirror_paimon::{At, plan_splits};
use serde_json::json;

use crate::app::App;
use crate::exit::{Exit, Result};
use crate::human::count;

const EXAMPLES: &str = "\
Examples:
  lakemirror splits show split.bin
  lakemirror splits retarget split.bin moved.bin --from s3://lake/wh --to s3://standby/wh
  lakemirror splits convert split.bin old.bin --version 8
  lakemirror splits plan s3://standby/wh/sales.db/orders --out ./splits

A split is a local file: a bare body, a SPLIT_V1 envelope or a Java object stream.";

/// Show, move, convert or plan Paimon's DataSplits (versions 8 and 9)
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a split as JSON
    Show {
        /// A file that holds one split
        file: PathBuf,
    },
    Retarget(Retarget),
    Convert(Convert),
    Plan(Plan),
}

/// Move a split's bucket, deletion-file and external paths; its version and envelope stay
#[derive(clap::Args)]
struct Retarget {
    #[command(flatten)]
    files: InOut,
    /// The start of the paths to move, as the split spells it; only whole segments match
    #[arg(long, value_name = "URI", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    from: String,
    /// What takes its place
    #[arg(long, value_name = "URI", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: String,
}

/// Write a split in another version
#[derive(clap::Args)]
struct Convert {
    #[command(flatten)]
    files: InOut,
    #[command(flatten)]
    form: Form,
}

/// Write the splits of an append table's snapshot, from its manifests
#[derive(clap::Args)]
struct Plan {
    /// The table, usually a replica: the splits name its files at this location
    table: String,
    /// A new or empty folder, which gets a file for each split
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Plan this snapshot instead of the newest
    #[arg(long, value_name = "ID")]
    snapshot: Option<u64>,
    /// Plan this tag instead of the newest snapshot
    #[arg(long, value_name = "NAME", conflicts_with = "snapshot")]
    tag: Option<String>,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Args)]
struct InOut {
    /// A file that holds one split
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, which may be IN
    #[arg(value_name = "OUT")]
    output: PathBuf,
}

#[derive(clap::Args)]
struct Form {
    /// 8 for Paimon 1.3 to 2.0, 9 for Paimon 2.1
    #[arg(long, value_name = "8|9", default_value = "9", value_parser = parse_version)]
    version: Version,
    /// Let version 8 lose each file's _WRITE_COLS_SEQUENCES, which it cannot hold
    #[arg(long)]
    drop_column_sequences: bool,
    /// How to wrap the split [default: as it came; split-v1 for a planned one]
    #[arg(long)]
    envelope: Option<Wrapping>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Wrapping {
    Bare,
    SplitV1,
    Java,
}

fn parse_version(text: &str) -> std::result::Result<Version, String> {
    let version = text
        .parse::<i32>()
        .ok()
        .and_then(|number| number.try_into().ok());
    version.ok_or_else(|| "only versions 8 and 9 are supported".to_owned())
}

impl Form {
    /// Returns how many files lost their column sequences.
    fn apply(&self, file: &mut SplitFile) -> std::result::Result<usize, SplitError> {
        let drops = self.drop_column_sequences && self.version == Version::V8;
        let dropped = if drops {
            file.split.drop_column_sequences()
        } else {
            0
        };
        file.split.convert(self.version)?;
        file.envelope = match (self.envelope, &file.envelope) {
            (None, _) | (Some(Wrapping::Java), Envelope::JavaObject(_)) => return Ok(dropped),
            (Some(Wrapping::Bare), _) => Envelope::Bare,
            (Some(Wrapping::SplitV1), _) => Envelope::SplitV1,
            (Some(Wrapping::Java), _) => Envelope::JavaObject(ClassDescriptor::without_fields()?),
        };
        Ok(dropped)
    }
}

pub async fn run(args: Args, app: &App) -> Result {
    match args.action {
        Action::Show { file } => {
            app.output
                .raw(json::render(&files::read(&file)?, !app.output.json));
            Ok(Exit::Success)
        }
        Action::Retarget(args) => retarget(args, app),
        Action::Convert(args) => convert(args, app),
        Action::Plan(args) => plan(args, app).await,
    }
}

fn retarget(Retarget { files, from, to }: Retarget, app: &App) -> Result {
    let mut file = files::read(&files.input)?;
    let outcome = file.split.retarget(&from, &to);
    files::write(&files.output, &file)?;
    if let Some(path) = outcome.left.first() {
        let paths = count(outcome.left.len(), "path");
        app.output.warning(format_args!(
            "{paths} not under {from} stayed as before, such as {path}"
        ));
    }
    let out = files.output.display().to_string();
    let text = format!(
        "Wrote {out} with {} moved to {to}",
        count(outcome.moved, "path")
    );
    app.output.result(
        json!({"file": out, "moved": outcome.moved, "left": outcome.left}),
        text,
    );
    Ok(Exit::Success)
}

fn convert(Convert { files, form }: Convert, app: &App) -> Result {
    let mut file = files::read(&files.input)?;
    let dropped = form
        .apply(&mut file)
        .map_err(|error| files::problem(files.input.display(), error))?;
    files::write(&files.output, &file)?;
    warn_of_dropped(dropped, app);
    let (out, version) = (files.output.display().to_string(), form.version.number());
    let json = json!({"file": out, "version": version, "dropped_column_sequences": dropped});
    app.output
        .result(json, format_args!("Wrote {out} as version {version}"));
    Ok(Exit::Success)
}

async fn plan(args: Plan, app: &App) -> Result {
    let location = app.location(&args.table)?;
    let table = app.reader(&location)?;
    let at = args
        .snapshot
        .map(At::Snapshot)
        .or(args.tag.map(At::Tag))
        .unwrap_or_default();
    let planned = plan_splits(&table, &at).await?;
    let mut splits = Vec::new();
    let mut dropped = 0;
    for split in planned.splits {
        // The one envelope that Paimon's Python and Rust readers take.
        let mut file = SplitFile {
            envelope: Envelope::SplitV1,
            split,
        };
        dropped += args
            .form
            .apply(&mut file)
            .map_err(|error| files::problem(&location, error))?;
        splits.push(file);
    }
    let paths = files::write_all(&args.out, &splits)?;
    warn_of_dropped(dropped, app);
    for (path, SplitFile { split, .. }) in paths.iter().zip(&splits) {
        let (path, data_files) = (path.display().to_string(), split.data_files.len());
        let text = format!(
            "{path}: {} of {}",
            count(data_files, "file"),
            split.bucket_path
        );
        let json = json!({"file": path, "snapshot_id": split.snapshot_id, "bucket_path": split.bucket_path, "data_files": data_files});
        app.output.result(json, text);
    }
    app.output.note(match planned.snapshot {
        Some(id) => format!("Planned {} of snapshot {id}", count(splits.len(), "split")),
        None => "The table has no snapshot yet".to_owned(),
    });
    let Some(example) = planned.absent.first() else {
        return Ok(Exit::Success);
    };
    let cause = format!(
        "it lacks {} that the splits name, such as {example}",
        count(planned.absent.len(), "file")
    );
    if Marker::read(&table)
        .await?
        .is_some_and(|stored| stored.marker.scope == Scope::Timeline)
    {
        let remedy = "A mirror in scope `timeline` has no data: retarget the splits to where it is";
        app.output
            .warning(Problem::invalid(location, cause, remedy));
        return Ok(Exit::Success);
    }
    Err(Problem::invalid(location, cause, "Run `lakemirror verify` on this table").into())
}

fn warn_of_dropped(files: usize, app: &App) {
    if files > 0 {
        app.output.warning(format_args!(
            "dropped the _WRITE_COLS_SEQUENCES of {}",
            count(files, "file")
        ));
    }
}
