//! Naming this process as a lease's owner, and waiting for another's lease.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use lakemirror_engine::failover::Leased;
use lakemirror_engine::{Budget, Location, Problem};

use crate::app::App;
use crate::clock::now;
use crate::stop::Stop;

const LEASE_POLL: Duration = Duration::from_millis(250);

/// Unique to one pass, and enough for an operator to find the process.
pub fn owner() -> String {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    static PROCESS: LazyLock<String> = LazyLock::new(|| {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
        let host = host.or_else(|_| std::env::var("HOSTNAME"));
        let host = host.as_deref().map_or("an unknown host", str::trim);
        let started = now().format("%FT%T%.6fZ");
        format!(
            "process {} on {host}, started {started}",
            std::process::id()
        )
    });
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed) + 1;
    format!("{} (pass {serial})", *PROCESS)
}

/// Tries `work` until it gets the lease of `table`, for at most `wait`.
pub async fn when_free<T>(
    app: &App,
    table: &Location,
    (stop, wait): (&Stop, Duration),
    work: impl AsyncFn(&Budget) -> lakemirror_engine::Result<Leased<T>>,
) -> lakemirror_engine::Result<T> {
    let started = Instant::now();
    let mut budget = Budget::unlimited(owner());
    budget.stop = stop.flag.clone();
    loop {
        let lease = match work(&budget).await? {
            Leased::Done(done) => return Ok(done),
            Leased::Busy(lease) => lease,
        };
        if started.elapsed() >= wait || !stop.sleep(LEASE_POLL).await {
            let unlock = app.command_line("unlock", &[table]);
            return Err(Problem::refused(
                table,
                format!("its lease is held by {}", lease.owner),
                format!("Stop that run, or give a longer --wait; if it is gone, run `{unlock}`"),
            ));
        }
    }
}
