//! One seed from start to end, and ranges of seeds.

use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lakemirror_engine::Scope;

use crate::ending::live;
use crate::faults::Faults;
use crate::model::{Model, Setup};
use crate::rng::Rng;
use crate::saboteur::{DeliveryFaults, Saboteur};
use crate::tally::Tally;
use crate::world::World;

/// A broken promise, and how to see it again.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    pub format: &'static str,
    pub scope: Scope,
    pub seed: u64,
    pub stressed: &'static [&'static str],
    pub violation: String,
}

/// Written for people, as `unwrap` prints it.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            format,
            scope,
            seed,
            stressed,
            violation,
        } = self;
        writeln!(f, "seed {seed}: {violation}")?;
        write!(
            f,
            "  replay: cargo run -p lakemirror-simulation -- {format} {scope} {seed} --trace"
        )?;
        (stressed.iter()).try_for_each(|word| write!(f, " --stress '{word}'"))
    }
}

pub struct Run {
    pub result: Result<Tally, Failure>,
    /// Every request of the writer and the mirror, up to the failure. Empty unless asked for.
    pub trace: Vec<String>,
}

/// A model, a scope and perhaps a saboteur.
#[derive(Clone)]
pub struct Simulation {
    format: &'static str,
    scope: Scope,
    saboteur: Arc<dyn Saboteur>,
    adjustment: fn(&mut Faults),
    stressed: &'static [&'static str],
    story: Option<&'static str>,
    build: Builder,
}

type Builder = fn(Rng, Setup, Arc<dyn Saboteur>, fn(&mut Faults), bool) -> Arc<World>;

impl Simulation {
    pub fn new<M: Model>(scope: Scope) -> Self {
        Self {
            scope,
            format: M::format().name(),
            saboteur: Arc::new(DeliveryFaults::default()),
            adjustment: |_| {},
            stressed: &[],
            story: None,
            build: World::new::<M>,
        }
    }

    pub fn sabotaged(self, saboteur: impl Saboteur + 'static) -> Self {
        let saboteur = Arc::new(saboteur);
        Self { saboteur, ..self }
    }

    /// Changes every run's faults, to reach a rare race in few seeds.
    pub fn adjust_faults(self, adjustment: fn(&mut Faults)) -> Self {
        Self { adjustment, ..self }
    }

    /// The earlier name of [`Simulation::adjust_faults`].
    pub fn in_climate(self, adjustment: fn(&mut Faults)) -> Self {
        self.adjust_faults(adjustment)
    }

    /// Sets [`Setup::stressed`], to reach a rare sequence in few seeds.
    pub fn stressing(self, stressed: &'static [&'static str]) -> Self {
        Self { stressed, ..self }
    }

    /// Sets [`Setup::story`].
    pub fn telling(self, story: &'static str) -> Self {
        let story = Some(story);
        Self { story, ..self }
    }

    pub fn run(&self, seed: u64, traced: bool) -> Run {
        let run = catch_unwind(AssertUnwindSafe(|| self.play(seed, traced)));
        run.unwrap_or_else(|_| Run {
            result: Err(self.failure(seed, "the model panicked".to_owned())),
            trace: Vec::new(),
        })
    }

    fn failure(&self, seed: u64, violation: String) -> Failure {
        Failure {
            format: self.format,
            scope: self.scope,
            seed,
            stressed: self.stressed,
            violation,
        }
    }

    fn play(&self, seed: u64, traced: bool) -> Run {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime without I/O needs nothing from the system");
        runtime.block_on(async {
            let mut rng = Rng::new(seed);
            let setup = Setup {
                scope: self.scope,
                stressed: self.stressed,
                story: self.story,
                follows_recreated: rng.percent(50) || self.scope == Scope::Timeline,
            };
            let world = (self.build)(rng, setup, self.saboteur.clone(), self.adjustment, traced);
            world.trace(format_args!("{setup:?} {:?}", world.faults));
            let verdict = live(&world).await;
            let mut ledger = world.ledger();
            let excuses = ledger.model.excuses().into_iter();
            let tally = Tally {
                seeds: 1,
                offline_writes: ledger.model.offline_writes(),
                excused: excuses.map(|it| (it, 1)).collect(),
                ..ledger.tally.clone()
            };
            let failure = |violation| self.failure(seed, violation);
            Run {
                result: verdict.map(|()| tally).map_err(failure),
                trace: std::mem::take(&mut ledger.trace),
            }
        })
    }

    /// Runs seeds on every core, and stops at the lowest that fails.
    pub fn run_all(&self, seeds: Range<u64>) -> Result<Tally, Failure> {
        let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
        let work = || {
            let mut tally = Tally::default();
            loop {
                let seed = next.fetch_add(1, Ordering::Relaxed);
                if seed >= end.load(Ordering::Relaxed) {
                    return Ok(tally);
                }
                tally += self.run(seed, false).result.inspect_err(|_| {
                    end.fetch_min(seed, Ordering::Relaxed);
                })?;
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let results: Vec<Result<Tally, Failure>> = std::thread::scope(|threads| {
            let workers: Vec<_> = (0..cores).map(|_| threads.spawn(work)).collect();
            let results = workers.into_iter().map(|worker| worker.join());
            results
                .map(|it| it.expect("a run catches panics"))
                .collect()
        });
        let (mut total, mut failures) = (Tally::default(), Vec::new());
        for result in results {
            match result {
                Ok(tally) => total += tally,
                Err(failure) => failures.push(failure),
            }
        }
        let lowest = failures.into_iter().min_by_key(|failure| failure.seed);
        lowest.map_or(Ok(total), Err)
    }
}
