//! A server and credentials for each side of a pair.

use lakemirror_engine::location::{Endpoint, Service};
use lakemirror_engine::{Location, Problem, Result};
use lakemirror_runtime::{Profiles, Side};

const HEADING: &str = "Servers and credentials";

#[derive(clap::Args, Clone, Default)]
pub struct Sides {
    /// The S3 server of the source, such as http://127.0.0.1:9000
    #[arg(long, global = true, value_name = "URL", help_heading = HEADING)]
    source_endpoint: Option<Endpoint>,
    /// The S3 server of the mirror
    #[arg(long, global = true, value_name = "URL", help_heading = HEADING)]
    mirror_endpoint: Option<Endpoint>,
    /// The AWS profile whose credentials and region reach the source
    #[arg(long, global = true, value_name = "NAME", help_heading = HEADING)]
    source_profile: Option<String>,
    /// The AWS profile whose credentials and region reach the mirror
    #[arg(long, global = true, value_name = "NAME", help_heading = HEADING)]
    mirror_profile: Option<String>,
}

impl Sides {
    pub fn profiles(&self) -> Profiles {
        Profiles::new(self.source_profile.clone(), self.mirror_profile.clone())
    }

    /// The side that a lone location means, if the endpoint flags say so.
    pub fn only_side_with_endpoint(&self) -> Option<Side> {
        match (&self.source_endpoint, &self.mirror_endpoint) {
            (Some(_), None) => Some(Side::Source),
            (None, Some(_)) => Some(Side::Mirror),
            _ => None,
        }
    }

    /// `location` on its side's server.
    pub fn place(&self, side: Side, location: Location) -> Result<Location> {
        let (name, endpoint, profile) = match side {
            Side::Source => ("source", &self.source_endpoint, &self.source_profile),
            Side::Mirror => ("mirror", &self.mirror_endpoint, &self.mirror_profile),
        };
        let refused = |flag, cause| {
            let remedy = format!("Leave out --{name}-{flag}");
            Err(Problem::invalid(&location, cause, remedy))
        };
        match (location.service(), endpoint, profile) {
            (Service::S3, Some(endpoint), _) => Ok(location.on_server(endpoint)),
            (Service::S3At(named), Some(given), _) if named != given => {
                refused("endpoint", "it names another server already")
            }
            (Service::S3 | Service::S3At(_), _, _) | (_, None, None) => Ok(location),
            (_, Some(_), _) => refused("endpoint", "an endpoint is only for s3://"),
            (_, _, Some(_)) => refused("profile", "a profile is only for s3://"),
        }
    }

    /// For a location that is neither side: an endpoint flag must not be passed over in silence.
    pub fn check_unplaced(&self, location: &Location) -> Result<()> {
        let given = (self.mirror_endpoint.as_ref()).or(self.source_endpoint.as_ref());
        match given.filter(|_| *location.service() == Service::S3) {
            None => Ok(()),
            Some(endpoint) => Err(Problem::invalid(
                location,
                "it may be a source or a mirror, so the endpoint flags do not say where it is",
                format!(
                    "Name its server in the location, as in {}",
                    location.on_server(endpoint)
                ),
            )),
        }
    }

    /// The flags that another command on the same tables needs. A location carries its endpoint.
    pub fn profile_flags(&self) -> impl Iterator<Item = String> {
        let given = [
            ("source", &self.source_profile),
            ("mirror", &self.mirror_profile),
        ];
        given.into_iter().filter_map(|(side, profile)| {
            let profile = crate::human::shell_word(profile.as_ref()?);
            Some(format!("--{side}-profile {profile}"))
        })
    }
}

/// Refuses a pair that overlaps on one server, which its two locations spell in two ways.
pub fn check_apart(source: &Location, mirror: &Location) -> Result<()> {
    let is_one_server = server(source).is_some_and(|it| Some(it) == server(mirror));
    match is_one_server && source.without_server().overlaps(&mirror.without_server()) {
        false => Ok(()),
        true => Err(Problem::refused(
            mirror,
            format!("the mirror overlaps its source {source}, as both are on one server"),
            "Choose a mirror that is neither inside the source nor above it",
        )),
    }
}

/// The same for all the usual names of one S3 server.
fn server(location: &Location) -> Option<String> {
    const AWS: &str = "amazonaws.com";
    let endpoint = match location.service() {
        Service::S3At(endpoint) => Some(endpoint.clone()),
        Service::S3 => (["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].iter())
            .find_map(|name| std::env::var(name).ok()?.parse().ok()),
        _ => return None,
    };
    let url = endpoint.map_or(AWS.to_owned(), |it: Endpoint| it.to_string());
    let host = url.rsplit('/').next().unwrap_or_default();
    Some(match host.ends_with(AWS) {
        true => AWS.to_owned(),
        false => (host.replacen("localhost", "127.0.0.1", 1)).replacen("[::1]", "127.0.0.1", 1),
    })
}
