//! The steps of a drill. Each is taken for all tables before the next, so that it can be timed.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use lakemirror_catalog::{Move, Name, Standby, Writing};
use lakemirror_engine::fleet::{PARALLEL_TABLES, Target};
use lakemirror_engine::promotion::{Commit, PromotionOptions};
use lakemirror_engine::verification::{self, Check, Finding, Verdict};
use lakemirror_engine::{
    CatalogLocation, Catalogs, Depth, Engine, Problem, Result, Scope, Subscription, Table,
    TableState, Totals,
};

use crate::app::App;
use crate::catalogs::{Tally, hand_over};
use crate::exposure::{Assessor, Exposure};
use crate::flags::Pace;
use crate::passes::{Runner, when_free};

pub const DATABASE_PREFIX: &str = "lakemirror_drill_";
/// Each holds a range of its listing in memory.
const VERIFIED_AT_ONCE: usize = 4;

/// One replica and its copy.
pub struct Trial {
    /// Its source is the replica.
    pub target: Target,
    pub exposure: Exposure,
    pub copied: Totals,
    pub last_commit: Option<Commit>,
    pub warnings: Vec<Problem>,
    /// What ended it.
    pub problem: Option<Problem>,
}

pub struct Rehearsal<'a> {
    app: &'a App,
    /// Its state is in memory, so that no state store learns of the copies.
    runner: Runner,
    pair: Arc<Subscription>,
    pub trials: Vec<Trial>,
    /// The steps that were taken, in order.
    pub times: Vec<(&'static str, Duration)>,
    pub catalog_failed: bool,
}

impl<'a> Rehearsal<'a> {
    /// `recorded` has the state store that drives the replicas, and `pair` leads from them to the copies.
    pub async fn prepare(
        app: &'a App,
        recorded: &Engine,
        pair: Arc<Subscription>,
        tables: Vec<Table>,
        pace: Pace,
    ) -> crate::exit::Result<Self> {
        let assessor = Assessor::new(recorded).await;
        let trials = stream::iter(tables).map(async |table| {
            let target = Target {
                subscription: pair.clone(),
                table,
            };
            let replica = target.source();
            let promotable = recorded.preview_promotion(&replica, PromotionOptions::default());
            let (exposure, promotable) = tokio::join!(assessor.assess(&replica), promotable);
            Trial {
                warnings: exposure.doubt(&replica).into_iter().collect(),
                target,
                exposure,
                copied: Totals::default(),
                last_commit: None,
                problem: promotable.err(),
            }
        });
        let mut trials: Vec<Trial> = trials.buffered(PARALLEL_TABLES).collect().await;
        trials.sort_by_key(|it| it.exposure.rank());
        Ok(Self {
            app,
            runner: Runner::new(app, app.stateless.clone(), pace.suited_to(&pair))?,
            pair,
            trials,
            times: Vec::new(),
            catalog_failed: false,
        })
    }

    pub async fn perform(&mut self, catalog: Option<&CatalogLocation>) {
        self.for_each_table(("copy", PARALLEL_TABLES), copy).await;
        if let Some(catalog) = catalog {
            let started = Instant::now();
            let registered = self
                .runner
                .stop
                .unless_stopped(self.register(catalog))
                .await;
            let report = |problem: &Problem| self.app.output.error(problem);
            self.catalog_failed =
                !registered.is_some_and(|it| it.inspect_err(report).unwrap_or(false));
            self.times.push(("register", started.elapsed()));
        }
        self.for_each_table(("promote", PARALLEL_TABLES), promote)
            .await;
        if let Some(catalog) = catalog.filter(|_| !self.catalog_failed) {
            let (started, moves) = (Instant::now(), self.moves());
            let pointing = hand_over(self.app, (catalog, Writing::ForReal), &moves, None);
            self.catalog_failed = self.runner.stop.unless_stopped(pointing).await != Some(true);
            self.times.push(("hand_over", started.elapsed()));
        }
        self.for_each_table(("verify", VERIFIED_AT_ONCE), verify)
            .await;
    }

    async fn for_each_table(
        &mut self,
        (name, at_once): (&'static str, usize),
        step: impl AsyncFn(&Runner, &mut Trial) -> Result<()>,
    ) {
        let (started, runner) = (Instant::now(), &self.runner);
        let sound = self.trials.iter_mut().filter(|it| it.problem.is_none());
        let steps =
            stream::iter(sound).map(async |trial| trial.problem = step(runner, trial).await.err());
        steps.buffer_unordered(at_once).count().await;
        self.times.push((name, started.elapsed()));
    }

    /// Copies the replicas' entries, as `catalog` does the sources'.
    async fn register(&self, catalog: &CatalogLocation) -> Result<bool> {
        let catalogs = Catalogs {
            from: catalog.clone(),
            to: catalog.clone(),
            database_prefix: DATABASE_PREFIX.to_owned(),
            database_suffix: String::new(),
        };
        let (app, writing) = (self.app, Writing::ForReal);
        let standby = Standby::new(
            &self.runner.engine,
            &app.aws,
            (&self.pair, &catalogs),
            writing,
        )?;
        let survey = standby.survey().await?;
        if survey.entries.is_empty() && survey.problems.is_empty() {
            let cause = format!("no entry there names a table under {}", self.pair.source);
            return Err(Problem::invalid(
                catalog,
                cause,
                "Register the replicas with `lakemirror catalog` first",
            ));
        }
        let register = async |entry: &Name| standby.register(entry).await;
        Ok(Tally::of(&app.output, (catalog, writing), survey, register)
            .await
            .finish([]))
    }

    /// With no old location, so that no entry of a replica is touched.
    fn moves(&self) -> Vec<Move> {
        let sound = self.trials.iter().filter(|it| it.problem.is_none());
        let copy = |trial: &Trial| Move {
            from: Vec::new(),
            to: trial.target.mirror(),
            format: trial.target.table.format.clone(),
        };
        sound.map(copy).collect()
    }
}

async fn copy(runner: &Runner, trial: &mut Trial) -> Result<()> {
    let result = runner.settle(&trial.target, Depth::Full).await;
    trial.copied = result.totals;
    match (result.problem, result.state) {
        (Some(problem), _) => Err(problem),
        (None, TableState::InSync) => Ok(()),
        (None, _) => {
            let cause = format!(
                "its copy did not finish ({})",
                result.progress.as_deref().unwrap_or("it is no table")
            );
            Err(Problem::refused(
                result.source,
                cause,
                "Run the drill again, with a longer --wait",
            ))
        }
    }
}

async fn promote(runner: &Runner, trial: &mut Trial) -> Result<()> {
    let (copy, options) = (trial.target.mirror(), PromotionOptions::default());
    let promote = async |budget: &_| runner.engine.promote(&copy, options, budget).await;
    let promoted = when_free(&runner.app, &copy, (&runner.stop, Duration::ZERO), promote).await?;
    trial.last_commit = promoted.done.promotion.last_commit;
    trial.warnings.extend(promoted.done.promotion.warnings);
    Ok(())
}

async fn verify(runner: &Runner, trial: &mut Trial) -> Result<()> {
    let (copy, damage) = (
        runner.app.mirror_reader(&trial.target.mirror())?,
        OnceLock::new(),
    );
    let check = Check {
        source: None,
        mirror: &copy,
        scope: Scope::Table,
        deep: false,
        findings: &|finding: Finding| {
            if matches!(
                finding.verdict,
                Verdict::MirrorDamage | Verdict::SourceDamage
            ) {
                damage.get_or_init(|| finding);
            }
        },
    };
    let format = runner.engine.formats.named(&trial.target.table.format)?;
    verification::verify(format.as_ref(), check).await?;
    damage
        .into_inner()
        .map_or(Ok(()), |Finding { key, detail, .. }| {
            Err(Problem::invalid(
                copy.url(&key),
                detail,
                "See what `lakemirror verify` finds in the replica",
            ))
        })
}
