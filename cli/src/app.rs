//! What every command gets: storage, formats, state and output.

use std::collections::BTreeMap;
use std::sync::Arc;

use etcetera::BaseStrategy;
use lakemirror_aws::{Aws, inspect};
use lakemirror_blobs::BlobStorage;
use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::{
    Engine, Location, Problem, Reader, Scope, StateStore, Subscription, SystemClock,
};
use lakemirror_runtime::{Profiles, Side, StateLocation, Stores};
use tokio::sync::Mutex;

use crate::exit::{Failure, Result};
use crate::locations;
use crate::output::Output;
use crate::sides::{self, Sides};

#[derive(Clone)]
pub struct App {
    pub output: Output,
    pub aws: Aws,
    pub stores: Stores,
    sides: Sides,
    profiles: Profiles,
    /// For what needs only storage and formats. Its state is empty, and is never saved.
    pub stateless: Engine,
    /// `--state`, if it was given.
    pub state_flag: Option<StateLocation>,
    /// Whether the caller may assume each role that was tried.
    assumable: Arc<Mutex<BTreeMap<String, bool>>>,
}

impl App {
    pub fn new(output: Output, state_flag: Option<StateLocation>, sides: Sides) -> Self {
        let (aws, profiles) = (Aws::new(), sides.profiles());
        let stores = Stores::buckets_and_folders(&aws)
            .with_other_clouds(Arc::new(BlobStorage::from_env()))
            .with_profiles(profiles.clone());
        Self {
            output,
            stateless: Engine::new(
                Arc::new(stores.clone()),
                Arc::new(MemoryState::default()),
                Arc::new(SystemClock),
                lakemirror_runtime::formats(),
            ),
            aws,
            stores,
            sides,
            profiles,
            state_flag,
            assumable: Arc::default(),
        }
    }

    /// Drops a role that the caller may not assume, so that the caller's own rights are tried.
    pub async fn check_role(&self, subscription: &mut Arc<Subscription>) {
        let Some(role) = &subscription.role else {
            return;
        };
        let mut assumable = self.assumable.lock().await;
        if !assumable.contains_key(role) {
            let lack = inspect::lack_of_credentials(&self.aws.assuming(role)).await;
            if let Some(lack) = &lack {
                self.output.note(format_args!(
                    "Using your own credentials, as {role} cannot be assumed ({lack}); the subscription's OperatorArn would allow it."
                ));
            }
            assumable.insert(role.clone(), lack.is_none());
        }
        if assumable.get(role) == Some(&false) {
            Arc::make_mut(subscription).role = None;
        }
    }

    /// A location as the user typed it: absolute, with links resolved, and moved up to its table
    /// if it points into a metadata folder.
    pub fn location(&self, text: &str) -> Result<Location> {
        let location = locations::resolve(text, &self.stateless.formats);
        let checked = location.and_then(|it| self.sides.check_unplaced(&it).map(|()| it));
        checked.map_err(Failure::usage)
    }

    /// As [`App::location`], with the source's endpoint and profile.
    pub fn source(&self, text: &str) -> Result<Location> {
        self.side(Side::Source, text)
    }

    /// As [`App::location`], with the mirror's endpoint and profile.
    pub fn mirror(&self, text: &str) -> Result<Location> {
        self.side(Side::Mirror, text)
    }

    /// A source and its mirror, or one location that may be either.
    pub fn one_or_both(
        &self,
        first: &str,
        second: Option<&str>,
    ) -> Result<(Location, Option<Location>)> {
        Ok(match (second, self.sides.only_side_with_endpoint()) {
            (Some(mirror), _) => (self.source(first)?, Some(self.mirror(mirror)?)),
            (None, Some(side)) => (self.side(side, first)?, None),
            (None, None) => (self.location(first)?, None),
        })
    }

    /// A source and a mirror that can go together, with no rules but the profiles.
    pub fn pair(&self, source: &str, mirror: &str, scope: Scope) -> Result<Subscription> {
        let profile = |side| self.profiles.name(side).map(str::to_owned);
        let pair = Subscription {
            source_profile: profile(Side::Source),
            mirror_profile: profile(Side::Mirror),
            ..Subscription::new(self.source(source)?, self.mirror(mirror)?, scope)
        };
        pair.validate().map_err(Failure::usage)?;
        sides::check_apart(&pair.source, &pair.mirror).map_err(Failure::usage)?;
        if pair.mirror.bucket().is_some() {
            // Some stores can only be a source.
            (self.stateless.storage.mirror(&pair.mirror)).map_err(Failure::usage)?;
        }
        Ok(pair)
    }

    fn side(&self, side: Side, text: &str) -> Result<Location> {
        let location = locations::resolve(text, &self.stateless.formats);
        let location = location.and_then(|it| self.sides.place(side, it));
        let location = location.map_err(Failure::usage)?;
        self.profiles.place(side, &location);
        Ok(location)
    }

    /// A missing folder is an error for this reader.
    pub fn reader(&self, location: &Location) -> lakemirror_engine::Result<Reader> {
        Ok(Reader::new(self.stateless.storage.source(location)?))
    }

    /// A missing folder is empty for this reader.
    pub fn mirror_reader(&self, location: &Location) -> lakemirror_engine::Result<Reader> {
        Ok(Reader::new(self.stateless.storage.mirror(location)?))
    }

    pub fn state_location(&self) -> Result<StateLocation> {
        if let Some(given) = &self.state_flag {
            return Ok(given.clone());
        }
        let folders = etcetera::choose_base_strategy().map_err(|error| {
            let remedy = "Name a file with --state";
            Failure::usage(Problem::invalid("the state file", error, remedy))
        })?;
        let folder = folders.state_dir().unwrap_or_else(|| folders.data_dir());
        Ok(StateLocation::File(folder.join("lakemirror/state.db")))
    }

    /// Makes the state file if there is none.
    pub async fn engine(&self) -> Result<Engine> {
        Ok(self.engine_on(self.state_location()?.open(&self.aws).await?))
    }

    /// For commands that write nothing: a missing state file reads as empty, and is not made.
    pub async fn reading_engine(&self) -> Result<Engine> {
        Ok(self.engine_on(self.state_location()?.open_to_read(&self.aws).await?))
    }

    pub fn engine_on(&self, state: Arc<dyn StateStore>) -> Engine {
        let Engine {
            storage, formats, ..
        } = self.stateless.clone();
        Engine::new(storage, state, Arc::new(SystemClock), formats)
    }

    /// A command line that the user can paste, with the `--state` and the profiles of this one.
    pub fn command_line(&self, command: &str, locations: &[&Location]) -> String {
        let mut words = vec![format!("lakemirror {command}")];
        words.extend(locations.iter().map(crate::human::shell_word));
        if let Some(state) = &self.state_flag {
            words.push(format!("--state {}", crate::human::shell_word(state)));
        }
        words.extend(self.sides.profile_flags());
        words.join(" ")
    }
}
