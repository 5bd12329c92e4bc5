//! The resource's properties. Each is a string, but Terraform sends globs as lists.

use std::str::FromStr;
use std::time::Duration;

use lakemirror_engine::location::Service;
use lakemirror_engine::{Catalogs, Location, Problem, Result, Scope, Subscription};
use serde_json::Value;

#[derive(Debug)]
pub struct Properties {
    pub subscription: Subscription,
    /// The role that may turn on the source bucket's events; `None` leaves the bucket alone.
    pub notification_role: Option<String>,
    /// The bucket notifies the queue itself.
    pub is_direct: bool,
}

impl Properties {
    pub fn parse(json: &Value) -> Result<Self> {
        let fields = Fields(json);
        let mut subscription = Subscription::new(
            fields.bucket("Source")?,
            fields.bucket("Mirror")?,
            (fields.parsed("Scope", "timeline or table")?).unwrap_or_default(),
        );
        subscription.include = fields.globs("Include")?;
        subscription.exclude = fields.globs("Exclude")?;
        subscription.adopt = fields.flag("Adopt")?;
        subscription.follow_recreated = fields.flag("FollowRecreated")?;
        if let Some(size) = fields.parsed("CleanBatchPartitions", "a whole number above 0")? {
            subscription.settings.clean_batch_partitions = size;
        }
        let days: Option<u32> = fields.parsed("RetainDays", "a whole number of days")?;
        subscription.retain = days.map(|days| Duration::from_secs(86_400) * days);
        subscription.role = role(json).map(str::to_owned);
        subscription.catalogs = fields.catalogs()?;
        subscription.validate()?;
        Ok(Self {
            subscription,
            notification_role: fields.text("NotificationRole").map(str::to_owned),
            is_direct: fields.flag("DirectNotifications")?,
        })
    }
}

/// The role and the bucket of a subscription that has notifications of its own. Whatever else is
/// wrong with the properties does not matter.
pub fn direct_wiring(json: &Value) -> Option<(&str, String)> {
    let fields = Fields(json);
    let role = fields.text("NotificationRole")?;
    let bucket = fields.bucket("Source").ok()?.bucket()?.to_owned();
    (fields.flag("DirectNotifications").ok()?).then_some((role, bucket))
}

/// Each stack makes its own role, so the role also tells whose a stored subscription is.
pub fn role(json: &Value) -> Option<&str> {
    Fields(json).text("Role")
}

/// Needs only the source and the mirror to be valid.
pub fn subscription_id(json: &Value) -> Result<String> {
    let (source, mirror) = (
        Fields(json).bucket("Source")?,
        Fields(json).bucket("Mirror")?,
    );
    Ok(Subscription::new(source, mirror, Scope::default()).id())
}

struct Fields<'a>(&'a Value);

impl<'a> Fields<'a> {
    fn text(&self, name: &str) -> Option<&'a str> {
        self.0[name].as_str().filter(|text| !text.is_empty())
    }

    fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| self.wrong(name, expected));
        self.text(name).map(parse).transpose()
    }

    fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    fn globs(&self, name: &str) -> Result<Vec<String>> {
        match &self.0[name] {
            list @ Value::Array(_) => serde_json::from_value(list.clone())
                .map_err(|_| self.wrong(name, "a list of globs")),
            _ => Ok(split_globs(self.text(name).unwrap_or_default())),
        }
    }

    fn bucket(&self, name: &str) -> Result<Location> {
        match self.text(name).map(Location::parse).transpose()? {
            Some(location) if location.bucket().is_some_and(is_no_ordinary_bucket) => {
                let cause =
                    "a directory bucket or an access point's alias gets no events or grants";
                let remedy = "Give the name of a general purpose bucket";
                Err(Problem::invalid(location, cause, remedy))
            }
            Some(location) if *location.service() == Service::S3 => Ok(location),
            _ => Err(self.wrong(name, "s3://bucket/prefix")),
        }
    }

    /// Both, or neither.
    fn catalogs(&self) -> Result<Option<Catalogs>> {
        let names = ["SourceCatalog", "MirrorCatalog"];
        let affix = |name| self.text(name).unwrap_or_default().to_owned();
        let spelling = "glue://REGION, as a subscription names both catalogs or neither";
        match names.map(|name| self.parsed(name, spelling)) {
            [Ok(None), Ok(None)] => Ok(None),
            [from, to] => Ok(Some(Catalogs {
                from: from?.ok_or_else(|| self.wrong(names[0], spelling))?,
                to: to?.ok_or_else(|| self.wrong(names[1], spelling))?,
                database_prefix: affix("DatabasePrefix"),
                database_suffix: affix("DatabaseSuffix"),
            })),
        }
    }

    fn wrong(&self, name: &str, expected: &str) -> Problem {
        let cause = format!("it cannot be {}", self.0[name]);
        Problem::invalid(name, cause, format!("Set it to {expected}"))
    }
}

/// S3 reserves these endings.
fn is_no_ordinary_bucket(name: &str) -> bool {
    ["--x-s3", "-s3alias", "--ol-s3", ".mrap"]
        .iter()
        .any(|it| name.ends_with(it))
}

/// Splits at commas, but not at those of `{a,b}` or `[a,b]`.
fn split_globs(list: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let separates = |c: char| {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    let globs = list.split(separates).map(str::trim);
    (globs.filter(|glob| !glob.is_empty()).map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_that_is_no_ordinary_buckets_is_refused() {
        for name in ["lake--use1-az4--x-s3", "point-hrzrlukc5m36ft7-s3alias"] {
            let json = json!({"Source": "s3://lake", "Mirror": format!("s3://{name}")});
            let problem = Properties::parse(&json).unwrap_err();
            assert!(problem.remedy.contains("general purpose"), "{problem}");
        }
    }

    fn with(name: &str, value: &str) -> Result<Properties> {
        let mut json = json!({ "Source": "s3://lake/", "Mirror": "s3://copy/m/" });
        json[name] = value.into();
        Properties::parse(&json)
    }

    #[test]
    fn commas_inside_a_glob_do_not_split_it() {
        let properties = with("Include", "sales/{eu,us}/*, logs,").unwrap();
        assert_eq!(properties.subscription.include, ["sales/{eu,us}/*", "logs"]);
    }

    #[test]
    fn a_list_of_globs_is_taken_as_it_is() {
        let mut json = json!({ "Source": "s3://lake", "Mirror": "s3://copy", "Exclude": ["a,b"] });
        let subscription = Properties::parse(&json).unwrap().subscription;
        assert_eq!(subscription.exclude, ["a,b"]);

        json["Exclude"] = json!([null]);
        let problem = Properties::parse(&json).unwrap_err().to_string();
        assert!(problem.contains("Exclude"), "{problem}");
        assert_eq!(subscription_id(&json).unwrap(), subscription.id());
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (name, value, named) in [
            ("CleanBatchPartitions", "0", "CleanBatchPartitions"),
            ("CleanBatchPartitions", "-1", "CleanBatchPartitions"),
            ("CleanBatchPartitions", "1.5", "CleanBatchPartitions"),
            ("RetainDays", "-1", "RetainDays"),
            ("RetainDays", "7", "no data to retain"),
            ("Scope", "all", "Scope"),
            ("Adopt", "yes", "Adopt"),
            ("Source", "", "Source"),
            ("Mirror", "/folder", "Mirror"),
            ("Mirror", "s3://lake/m", "overlaps"),
            ("Exclude", "a{", "a{"),
            ("SourceCatalog", "eu-west-1", "SourceCatalog"),
            ("SourceCatalog", "glue://eu-west-1", "MirrorCatalog"),
        ] {
            let problem = with(name, value).unwrap_err().to_string();
            assert!(problem.contains(named), "{problem}");
        }
    }
}
