use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use futures::{StreamExt, stream};
use lakemirror_engine::verification::{self, Check, Finding, Verdict};
use lakemirror_engine::{Location, Marker, ProblemKind, Scope, Subscription, Table};
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::exit::{Exit, Failure, Result};
use crate::failover::{mirrored_tables, no_tables};
use crate::finding::table_name;
use crate::flags::Globs;
use crate::{finding, flags, human};

/// Each holds a range of its listing in memory.
const TABLES_AT_ONCE: usize = 4;

const EXAMPLES: &str = "\
Examples:
  lakemirror verify s3://lake s3://standby/lake  # compare names and sizes
  lakemirror verify ./lake ./replica --deep      # compare content too
  lakemirror verify s3://standby/lake            # check the mirror against itself

Exits 1 on damage, in the mirror or in the source. Lag is no damage. `lakemirror resync` repairs
the mirror.";

/// Name every missing, extra, differing or dangling object, trusting no checkpoint
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_missing_positional = true)]
pub struct Args {
    /// A table, or any folder or prefix above tables; without it the mirror is checked by itself
    source: Option<String>,
    /// Each table's mirror lies at the same relative path under this
    mirror: String,
    /// What to check [default: the scope that each mirror was made in]
    #[arg(long, value_parser = flags::scope())]
    scope: Option<Scope>,
    /// Compare content with the source's, not only sizes; this reads every object on both sides
    #[arg(long, requires = "source")]
    deep: bool,
    #[command(flatten)]
    globs: Globs,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    mirror_damage: u64,
    source_damage: u64,
    lag: u64,
    notes: u64,
}

impl Counts {
    fn of(&mut self, verdict: Verdict) -> &mut u64 {
        match verdict {
            Verdict::MirrorDamage => &mut self.mirror_damage,
            Verdict::SourceDamage => &mut self.source_damage,
            Verdict::Lag => &mut self.lag,
            Verdict::Note => &mut self.notes,
        }
    }

    fn result(&self) -> &'static str {
        match (self.mirror_damage, self.source_damage, self.lag) {
            (1.., _, _) => "damaged",
            (_, 1.., _) => "source_damaged",
            (_, _, 1..) => "behind",
            _ => "ok",
        }
    }
}

#[derive(Clone, Copy)]
struct Checked {
    scope: Scope,
    /// `sync` has made a mirror in that scope, so there is one for `resync` to repair.
    is_mirrored: bool,
}

struct Run<'a> {
    app: &'a App,
    args: &'a Args,
    source: Option<Location>,
    mirror: Location,
}

pub async fn run(args: Args, app: &App) -> Result {
    let source = args
        .source
        .as_deref()
        .map(|it| app.location(it))
        .transpose()?;
    let (mirror, filter) = (app.location(&args.mirror)?, args.globs.filter()?);
    if let Some(source) = &source {
        let pair = Subscription::new(source.clone(), mirror.clone(), Scope::default());
        pair.validate().map_err(Failure::usage)?;
    }
    let (mirrored, mut is_searched) = mirrored_tables(app, &mirror, &filter).await?;
    let mut tables: BTreeMap<String, Table> = BTreeMap::new();
    if let Some(source) = &source {
        let found = finding::search(app, &app.reader(source)?, &filter, &BTreeMap::new()).await;
        found.problems.iter().for_each(|it| app.output.error(it));
        is_searched &= found.problems.is_empty();
        tables.extend(found.tables.into_iter().map(|it| (it.path.clone(), it)));
    }
    let run = Run {
        app,
        args: &args,
        source,
        mirror,
    };
    for table in mirrored {
        if !tables.contains_key(&table.path) && run.is_ours(&table).await {
            tables.insert(table.path.clone(), table);
        }
    }
    if tables.is_empty() {
        return Err(no_tables(&run.mirror, &args.globs));
    }

    let mut results: BTreeMap<&str, usize> = BTreeMap::new();
    let mut verified = stream::iter(tables.values())
        .map(|it| run.table(it))
        .buffer_unordered(TABLES_AT_ONCE);
    let mut repairs = BTreeSet::new();
    while let Some((result, checked)) = verified.next().await {
        *results.entry(result).or_default() += 1;
        repairs.extend(
            checked
                .filter(|_| result == "damaged")
                .map(|it| run.repair(it)),
        );
    }
    let words: Vec<String> = results
        .iter()
        .map(|(it, count)| format!("{count} {it}"))
        .collect();
    app.output.result(
        json!({"type": "summary", "tables": tables.len(), "results": results}),
        format_args!(
            "{}: {}",
            human::count(tables.len(), "table"),
            words.join(", ")
        ),
    );
    repairs.iter().for_each(|repair| app.output.note(repair));
    if results.contains_key("source_damaged") {
        app.output.note("Repair the source first, from the mirror if that has the files: a resync accepts the source as it is.");
    }
    let is_sound = results
        .keys()
        .all(|result| matches!(*result, "ok" | "behind"));
    Ok(Exit::success_if(is_searched && is_sound))
}

impl Run<'_> {
    /// A table that only the mirror has may be another source's.
    async fn is_ours(&self, table: &Table) -> bool {
        let (Some(source), Ok(mirror)) = (&self.source, self.app.mirror_reader(&self.mirror))
        else {
            return true;
        };
        match Marker::read(&mirror.at(&table.path)).await {
            Ok(stored) => stored.is_some_and(|it| it.marker.source == source.join(&table.path)),
            Err(_) => true,
        }
    }

    fn repair(&self, Checked { scope, is_mirrored }: Checked) -> String {
        let command = match self.source.as_ref().filter(|_| !is_mirrored) {
            Some(source) => {
                let sync = format!("sync --scope {scope}");
                self.app.command_line(&sync, &[source, &self.mirror])
            }
            None if self.args.deep => self.app.command_line("resync --deep", &[&self.mirror]),
            None => self.app.command_line("resync", &[&self.mirror]),
        };
        format!("To repair the mirror from its source: {command}")
    }

    /// Prints the table's findings and its result, and returns that.
    async fn table(&self, table: &Table) -> (&'static str, Option<Checked>) {
        let (output, name) = (&self.app.output, table_name(&self.mirror, table));
        let counts = Mutex::new(Counts::default());
        let print = |finding: Finding| {
            *counts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .of(finding.verdict) += 1;
            let mut json = json!(finding);
            let word = |field: &str| json[field].as_str().unwrap_or_default().replace('_', " ");
            let text = format!(
                "{:<13} {:<10} {name}/{}: {}",
                word("verdict"),
                word("fault"),
                finding.key,
                finding.detail
            );
            (json["type"], json["table"]) = ("finding".into(), name.as_str().into());
            output.result(json, text);
        };
        let checked = self.check(table, &print).await;
        let counts = counts.into_inner().unwrap_or_else(PoisonError::into_inner);
        let result = checked.as_ref().map_or("failed", |_| counts.result());
        let json = json!({
            "type": "table",
            "table": name,
            "source": self.source.as_ref().map(|it| it.join(&table.path)),
            "mirror": self.mirror.join(&table.path),
            "scope": checked.as_ref().ok().map(|it| it.scope),
            "result": result,
            "findings": counts,
            "problem": checked.as_ref().err(),
        });
        let scope = checked
            .as_ref()
            .map(|it| format!("  (scope {})", it.scope))
            .unwrap_or_default();
        output.result(json, format_args!("{result:<13} {name}{scope}"));
        if let Err(problem) = &checked {
            output.error(format_args!("table {name}: {problem}"));
        }
        (result, checked.ok())
    }

    async fn check(
        &self,
        table: &Table,
        findings: &(dyn Fn(Finding) + Send + Sync),
    ) -> lakemirror_engine::Result<Checked> {
        let app = self.app;
        let mirror = app.mirror_reader(&self.mirror)?.at(&table.path);
        let source = self.source.as_ref().map(|it| app.reader(it)).transpose()?;
        let source = source.map(|root| root.at(&table.path));
        let (made_in, has_bad_marker) = match Marker::read(&mirror).await {
            // It is reported as a finding.
            Err(problem) if problem.kind == ProblemKind::Invalid => (None, true),
            stored => (stored?.map(|stored| stored.marker.scope), false),
        };
        let fallback = if source.is_some() {
            Scope::Timeline
        } else {
            Scope::Table
        };
        let check = Check {
            source: source.as_ref(),
            mirror: &mirror,
            scope: self.args.scope.or(made_in).unwrap_or(fallback),
            deep: self.args.deep,
            findings,
        };
        verification::verify(app.formats.named(&table.format)?.as_ref(), check).await?;
        Ok(Checked {
            scope: check.scope,
            is_mirrored: has_bad_marker
                || made_in == Some(Scope::Table)
                || made_in == Some(check.scope),
        })
    }
}
