//! The real engine and Hudi planner keep their promises on every seed.

use lakemirror_engine::Scope;
use lakemirror_simulation::{HudiModel, Simulation, Tampering};

const SEEDS: u64 = 2000;

fn holds_on_every_seed(scope: Scope) {
    let tally = Simulation::new::<HudiModel>(scope)
        .run_all(0..SEEDS)
        .unwrap();
    println!("{tally}");
    assert_eq!(tally.seeds, SEEDS);
    tally.check_excuses().unwrap();
    assert!(tally.offline_writes < tally.writes / 7, "{tally}");
    assert!(tally.writes > 20 * SEEDS && tally.faults > SEEDS, "{tally}");
}

#[test]
fn scope_timeline_holds_on_every_seed() {
    holds_on_every_seed(Scope::Timeline);
}

#[test]
fn scope_table_holds_on_every_seed() {
    holds_on_every_seed(Scope::Table);
}

#[test]
fn files_of_retried_tasks_never_reach_a_replica() {
    let simulation = Simulation::new::<HudiModel>(Scope::Table);
    let stressed = simulation.stressing(&["concurrency", "task retries"]);
    stressed.run_all(0..100).unwrap();
}

#[test]
fn a_seed_replays_identically() {
    for scope in [Scope::Timeline, Scope::Table] {
        let simulation = Simulation::new::<HudiModel>(scope);
        let trace = |seed| simulation.run(seed, true).trace;
        for seed in 0..5 {
            let first = trace(seed);
            assert_eq!(first, trace(seed), "seed {seed}");
            assert_ne!(first, trace(seed + 1), "seed {seed}");
            let result = |traced| simulation.run(seed, traced).result;
            assert_eq!(result(true), result(false), "tracing changed seed {seed}");
        }
    }
}

#[test]
fn a_failure_says_how_to_replay_its_seed() {
    let idle = Tampering(|plan| plan.stages.clear());
    let simulation = Simulation::new::<HudiModel>(Scope::Timeline).sabotaged(idle);
    let failure = simulation.run_all(7..20).unwrap_err();
    let (seed, printed) = (failure.seed, format!("{failure:?}"));
    assert!(printed.starts_with(&format!("seed {seed}: ")), "{printed}");
    let replay = format!("cargo run -p lakemirror-simulation -- hudi timeline {seed} --trace");
    assert!(printed.ends_with(&replay), "{printed}");
}
