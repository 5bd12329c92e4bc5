//! The state store for commands that must work when its region is down.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::{Engine, Location, Problem};

use crate::app::App;

const PATIENCE: Duration = Duration::from_secs(10);

impl App {
    /// With the state store if it answers about `mirror`, and otherwise with an empty one.
    pub async fn engine_if_it_answers(&self, mirror: &Location, only_reads: bool) -> Engine {
        let open = async {
            let engine = match only_reads {
                true => self.reading_engine().await,
                false => self.engine().await,
            };
            let engine = engine.map_err(|failure| failure.problem)?;
            engine.state.table(mirror).await?;
            Ok::<_, Problem>(engine)
        };
        let cause = match tokio::time::timeout(PATIENCE, open).await {
            Ok(Ok(engine)) => return engine,
            Ok(Err(problem)) => format!("{}: {}", problem.object, problem.cause),
            Err(_) => "it does not answer".to_owned(),
        };
        (self.output).warning(format_args!("going on without the state store ({cause})"));
        self.engine_on(Arc::new(MemoryState::default()))
    }
}
