//! Runs a range of seeds, or replays one with its trace.

use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use lakemirror_engine::Scope;
use lakemirror_simulation::{HudiModel, PaimonModel, Simulation, Tally};

/// A run is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: lakemirror-simulation FORMAT timeline|table SEED|FIRST..END [--trace] [--stress WORD]... [--story WORDS]";

fn simulation(format: &str, scope: Scope) -> Option<Simulation> {
    match format {
        "hudi" => Some(Simulation::new::<HudiModel>(scope)),
        "paimon" => Some(Simulation::new::<PaimonModel>(scope)),
        _ => None,
    }
}

fn seeds(text: &str) -> Option<Range<u64>> {
    match text.split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => text.parse().ok().map(|seed: u64| seed..seed + 1),
    }
}

fn parse(arguments: &[String]) -> Option<(Simulation, Range<u64>, bool)> {
    let ([format, scope, range], flags) = arguments.split_first_chunk()?;
    let (mut flags, mut traced, mut stressed) = (flags.iter(), false, Vec::<&str>::new());
    let mut simulation = simulation(format, scope.parse().ok()?)?;
    while let Some(flag) = flags.next() {
        match flag.as_str() {
            "--trace" => traced = true,
            "--stress" => stressed.push(flags.next()?.clone().leak()),
            "--story" => simulation = simulation.telling(flags.next()?.clone().leak()),
            _ => return None,
        }
    }
    Some((simulation.stressing(stressed.leak()), seeds(range)?, traced))
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((simulation, seeds, traced)) = parse(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let (began, mut passed, mut failed) = (Instant::now(), Tally::default(), 0);
    for seed in seeds {
        let run = simulation.run(seed, traced);
        run.trace.iter().for_each(|line| println!("{line}"));
        match run.result {
            Ok(tally) => passed += tally,
            Err(failure) => {
                println!("{failure:?}");
                failed += 1;
            }
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    println!("passed: {passed}; failed: {failed} seeds; {seconds:.1} s");
    let excuses = passed.check_excuses().inspect_err(|it| println!("{it}"));
    ExitCode::from(u8::from(failed > 0 || excuses.is_err()))
}
