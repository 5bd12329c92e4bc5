use std::sync::Arc;

use lakemirror_engine::fleet::{Recorded, Target, table_name};
use lakemirror_engine::recovery::Repair;
use lakemirror_engine::verification::Finding;
use lakemirror_engine::{Amount, Budget, Engine, Location, Problem, Scope, Subscription, Table};
use serde_json::json;

use crate::app::App;
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::flags::{Globs, Pace, Roots};
use crate::human;
use crate::passes::{Passes, Runner, Summary};
use crate::progress::Progress;
use crate::stop::Stop;
use crate::tables::required_tables;

const BEYOND_REPAIR: &str = "If it is damaged, delete it and repair again; `lakemirror resync` \
    accepts the source as it is";
/// For each table; `--dry-run` and `--json` have them all.
const KEYS_SHOWN: usize = 20;

const EXAMPLES: &str = "\
Examples:
  lakemirror repair s3://lake/sales s3://standby/sales --dry-run
  lakemirror repair ./lake ./replica --yes

THIS WRITES TO THE SOURCE; only `failback` does too. It creates objects that the source lacks, and
never overwrites or deletes one. Stop the table's writers first.";

/// Put back into a source what it has lost, from one file to the whole table
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    roots: Roots,
    /// Print each object that would be put back, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

struct Repairing<'a> {
    app: &'a App,
    args: &'a Args,
    pair: Subscription,
    is_well: bool,
}

pub async fn run(args: Args, app: &App) -> Result {
    let pair = app.pair(&args.roots.source, &args.roots.mirror, Scope::Table)?;
    let (tables, is_well) = required_tables(app, &pair.mirror, &args.globs).await?;
    let mut repairing = Repairing {
        app,
        args: &args,
        pair,
        is_well,
    };
    let engine = app
        .stateless
        .clone()
        .with_concurrency(args.pace.suited_to(&repairing.pair).writes());
    let losses = repairing.list_losses(&tables).await?;
    if args.dry_run || losses.is_empty() {
        return Ok(Exit::success_if(repairing.is_well));
    }
    repairing.ask(&losses)?;
    let budget = Budget {
        stop: Stop::on_signal(&app.output)?.flag,
        ..Budget::unlimited("repair")
    };
    let repaired = repairing.put_back(&engine, losses, &budget).await;
    let has_ended_holds = repaired.is_empty() || repairing.end_holds(&repaired).await?;
    Ok(Exit::success_if(repairing.is_well && has_ended_holds))
}

impl Repairing<'_> {
    fn sides(&self, table: &Table) -> (String, Location, Location) {
        let Subscription { source, mirror, .. } = &self.pair;
        (
            table_name(source, table),
            source.join(&table.path),
            mirror.join(&table.path),
        )
    }

    /// Prints what each table has lost, and returns those that the mirror can help.
    async fn list_losses<'t>(&mut self, tables: &'t [Table]) -> Result<Vec<(&'t Table, Repair)>> {
        let (output, mut losses) = (&self.app.output, Vec::new());
        for table in tables {
            let (name, source, mirror) = self.sides(table);
            let repair = match self.app.stateless.find_losses(&source, &mirror).await {
                Ok(repair) => repair,
                Err(problem) => {
                    self.failed(table, &problem);
                    continue;
                }
            };
            for Finding { key, detail, .. } in &repair.beyond_repair {
                let cause = format!("{detail}, and no object that the source lacks mends that");
                self.failed(
                    table,
                    &Problem::refused(source.join(key), cause, BEYOND_REPAIR),
                );
            }
            let amount = repair.amount();
            if amount.files == 0 {
                if repair.beyond_repair.is_empty() {
                    self.print(table, "whole", amount, format!("{name} has lost nothing"));
                }
                continue;
            }
            let what = if repair.is_whole_table {
                "its whole table, "
            } else {
                ""
            };
            self.print(
                table,
                "lost",
                amount,
                format_args!("{name} has lost {what}{}", human::amount(amount)),
            );
            let shown = if self.args.dry_run || output.json {
                usize::MAX
            } else {
                KEYS_SHOWN
            };
            for piece in repair.pieces().take(shown) {
                let piece = piece?;
                let json = json!({"type": "object", "table": name, "key": piece.key, "size": piece.size()});
                output.result(json, format_args!("  {}", piece.key));
            }
            if let Some(more @ 1..) = amount.files.checked_sub(shown as u64) {
                output.line(format_args!("  and {more} more"));
            }
            losses.push((table, repair));
        }
        Ok(losses)
    }

    fn ask(&self, losses: &[(&Table, Repair)]) -> Result<()> {
        let mut total = Amount::default();
        losses
            .iter()
            .for_each(|(_, repair)| total += repair.amount());
        let (files, source) = (human::amount(total), &self.pair.source);
        match self.args.yes {
            true => self
                .app
                .output
                .note(format_args!("Writing {files} to the source, {source}.")),
            false => confirm(self.app, &format!("Write {files} to the source, {source}?"))?,
        }
        Ok(())
    }

    /// Returns the tables for which that worked.
    async fn put_back<'t>(
        &mut self,
        engine: &Engine,
        losses: Vec<(&'t Table, Repair)>,
        budget: &Budget,
    ) -> Vec<&'t Table> {
        let progress = Arc::new(Progress::new(&self.app.output));
        let (engine, mut repaired) = (engine.clone().with_observer(progress.clone()), Vec::new());
        for (done, (table, repair)) in losses.iter().enumerate() {
            progress.tables(done, losses.len());
            match engine.repair(repair, budget).await {
                Ok(totals) => {
                    let mut amount = Amount::default();
                    (amount.files, amount.bytes) = (totals.copied, totals.bytes);
                    let text = format!(
                        "put back {} in {}",
                        human::amount(amount),
                        self.sides(table).0
                    );
                    self.print(table, "repaired", amount, text);
                    repaired.push(*table);
                }
                Err(problem) => self.failed(table, &problem),
            }
        }
        progress.finish();
        repaired
    }

    /// Runs a pass over each table that this state store knows. Any other's own next pass ends its hold.
    async fn end_holds(&self, tables: &[&Table]) -> Result<bool> {
        let (app, mut targets) = (self.app, Vec::new());
        let engine = app.engine().await?;
        let stored = Subscription::load_all(engine.state.as_ref()).await?;
        let stored: Vec<_> = stored.into_iter().map(Arc::new).collect();
        for table in tables {
            let (name, _, mirror) = self.sides(table);
            let record = engine.state.table(&mirror).await?;
            let target: Option<Target> = record.and_then(|it| Recorded::new(it, &stored).target);
            match target {
                Some(mut target) => {
                    app.check_role(&mut target.subscription).await;
                    targets.push(target);
                }
                None => app
                    .output
                    .note(format_args!("The next pass over {name} ends its hold.")),
            }
        }
        if targets.is_empty() {
            return Ok(true);
        }
        let (runner, mut summary) = (Runner::new(app, engine, self.args.pace)?, Summary::start());
        let mut passes = Passes::new(&runner, Progress::new(&app.output));
        passes.start(targets);
        passes.finish(&mut summary).await;
        Ok(summary.finish(&app.output) == Exit::Success)
    }

    fn print(&self, table: &Table, result: &str, amount: Amount, text: impl std::fmt::Display) {
        let (name, source, mirror) = self.sides(table);
        let json = json!({"type": "repair", "table": name, "source": source, "mirror": mirror, "result": result, "files": amount.files, "bytes": amount.bytes});
        self.app.output.result(json, text);
    }

    fn failed(&mut self, table: &Table, problem: &Problem) {
        let (name, source, mirror) = self.sides(table);
        let line = json!({"type": "repair", "table": name, "source": source, "mirror": mirror});
        self.app.output.failed_table(&name, line, problem);
        self.is_well = false;
    }
}
