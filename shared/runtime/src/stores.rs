//! Every kind of location behind one [`Storage`], each under the identity that is meant for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use lakemirror_aws::{Aws, S3Storage};
use lakemirror_engine::location::{Endpoint, Service};
use lakemirror_engine::store::Access;
use lakemirror_engine::{Location, Problem, ReadStore, Result, Storage, Store, Subscription};

use crate::profiles::{Profiles, Side};

/// Clones share connections and credentials.
#[derive(Clone)]
pub struct Stores {
    caller: Aws,
    role: Option<String>,
    profiles: Profiles,
    /// The function must not sign requests for a host that an item of its state names.
    reaches_endpoints: bool,
    folders: Option<Arc<dyn Storage>>,
    other_clouds: Option<Arc<dyn Storage>>,
    /// Each keeps its credentials until they expire.
    opened: Arc<Mutex<Opened>>,
}

type Opened = BTreeMap<(Identity, Option<Endpoint>), S3Storage>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Caller,
    Role(String),
    Profile(String),
}

impl Stores {
    /// Refuses all but `s3://`.
    pub fn buckets(aws: &Aws) -> Self {
        Self {
            caller: aws.clone(),
            role: None,
            profiles: Profiles::default(),
            reaches_endpoints: false,
            folders: None,
            other_clouds: None,
            opened: Arc::default(),
        }
    }

    /// Buckets on any S3 server, and folders.
    #[cfg(feature = "local")]
    pub fn buckets_and_folders(aws: &Aws) -> Self {
        Self {
            reaches_endpoints: true,
            folders: Some(Arc::new(lakemirror_local::FolderStorage)),
            ..Self::buckets(aws)
        }
    }

    /// Hands locations on Azure and Google Cloud to `storage`.
    pub fn with_other_clouds(self, storage: Arc<dyn Storage>) -> Self {
        let other_clouds = Some(storage);
        Self {
            other_clouds,
            ..self
        }
    }

    pub fn with_profiles(self, profiles: Profiles) -> Self {
        Self { profiles, ..self }
    }

    /// These stores as a pass of `subscription` uses them.
    pub fn acting_for(&self, subscription: &Subscription) -> Self {
        let [source, mirror] = subscription.access();
        Self {
            role: subscription.role.clone(),
            profiles: self.profiles.for_pair(source, mirror),
            ..self.clone()
        }
    }

    /// What writes to `mirror`, if that is on an S3 server.
    pub fn s3_mirror(&self, mirror: &Location) -> Option<S3Storage> {
        self.s3(mirror, Side::Mirror)
    }

    fn s3(&self, location: &Location, side: Side) -> Option<S3Storage> {
        let endpoint = match location.service() {
            Service::S3 => None,
            Service::S3At(endpoint) if self.reaches_endpoints => Some(endpoint.clone()),
            _ => return None,
        };
        let identity = match (self.profiles.of(location, side), &self.role) {
            (Some(profile), _) => Identity::Profile(profile.to_owned()),
            (None, Some(role)) => Identity::Role(role.clone()),
            (None, None) => Identity::Caller,
        };
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let storage = opened.entry((identity, endpoint));
        let storage = storage.or_insert_with_key(|(identity, endpoint)| {
            let aws = match identity {
                Identity::Caller => self.caller.clone(),
                Identity::Role(role) => self.caller.assuming(role),
                Identity::Profile(profile) => self.caller.with_profile(profile),
            };
            match endpoint {
                Some(endpoint) => S3Storage::at(&aws, endpoint),
                None => S3Storage::new(&aws),
            }
        });
        // A copy on the server reads the source with the mirror's credentials.
        Some(match self.profiles.differ() {
            true => storage.clone().copying_within_roots(),
            false => storage.clone(),
        })
    }

    fn of(&self, location: &Location, side: Side) -> Result<Arc<dyn Storage>> {
        let storage = match location.service() {
            Service::Folders => self.folders.clone(),
            Service::Azure(_) | Service::Gcs => self.other_clouds.clone(),
            _ => (self.s3(location, side)).map(|s3| Arc::new(s3) as _),
        };
        storage.ok_or_else(|| {
            let cause = match location.service() {
                Service::Folders => "it is a folder, not in S3",
                _ => "only the command line reaches other servers and clouds",
            };
            Problem::invalid(location, cause, "Give s3://bucket/prefix")
        })
    }
}

impl Storage for Stores {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        self.of(root, Side::Source)?.source(root)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        self.of(root, Side::Mirror)?.mirror(root)
    }

    fn assuming(&self, role: &str) -> Option<Arc<dyn Storage>> {
        Some(Arc::new(Self {
            role: Some(role.to_owned()),
            ..self.clone()
        }))
    }

    fn accessing(&self, source: Access<'_>, mirror: Access<'_>) -> Option<Arc<dyn Storage>> {
        let profiles = self.profiles.for_pair(source, mirror);
        Some(Arc::new(self.clone().with_profiles(profiles)))
    }

    fn without_links(&self, location: &Location) -> Result<Location> {
        match (location.service(), &self.folders) {
            (Service::Folders, Some(folders)) => folders.without_links(location),
            _ => Ok(location.clone()),
        }
    }
}
