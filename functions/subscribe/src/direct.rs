//! A bucket's own notifications to the live queue. They are free, and filter by suffix alone.

use aws_sdk_s3::types::{
    Event, FilterRule, FilterRuleName, NotificationConfiguration, NotificationConfigurationFilter,
    QueueConfiguration, S3KeyFilter,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// As `CompletionRule` in `template.yaml`.
const COMPLETIONS: [&str; 7] = [
    ".commit",
    ".deltacommit",
    ".replacecommit",
    ".clean",
    ".indexing",
    "/_version_",
    "snapshot/LATEST",
];
/// As `RareChangeRule`: their deletion counts too.
const RARE_CHANGES: [&str; 9] = [
    ".hoodie/hoodie.properties",
    ".hoodie/hoodie.properties.backup",
    ".hoodie/.index_defs/index.json",
    ".rollback",
    ".rollback.requested",
    ".restore",
    ".savepoint",
    ".savepoint.inflight",
    "schema/schema-0",
];
/// S3 compares a filter with the key as a notification spells it.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'*')
    .remove(b' ');

pub struct Direct<'a> {
    pub subscription: &'a str,
    /// The source's folder in its bucket.
    pub path: &'a str,
    pub queue_arn: &'a str,
}

/// One notification of a bucket, whatever its kind of destination.
struct Entry<'a> {
    id: Option<&'a str>,
    destination: &'a str,
    events: &'a [Event],
    filter: Option<&'a NotificationConfigurationFilter>,
}

fn id_prefix(subscription: &str) -> String {
    format!("lakemirror-{subscription}-")
}

pub fn withdraw(configuration: &mut NotificationConfiguration, subscription: &str) {
    let ours = id_prefix(subscription);
    if let Some(queues) = &mut configuration.queue_configurations {
        queues.retain(|it| !it.id().is_some_and(|id| id.starts_with(&ours)));
    }
}

impl Direct<'_> {
    /// The error says which notification is in the way: S3 sends an event to one destination only.
    pub fn add_to(&self, configuration: &mut NotificationConfiguration) -> Result<(), String> {
        withdraw(configuration, self.subscription);
        let ours = self.notifications()?;
        for own in ours.iter().map(Entry::of_queue) {
            if let Some(other) = entries(configuration).find(|other| other.overlaps(&own)) {
                let (id, suffix) = (other.id.unwrap_or_default(), own.rule("suffix"));
                let destination = other.destination;
                return Err(format!(
                    "its notification `{id}` already sends the keys that end in `{suffix}` to {destination}"
                ));
            }
        }
        (configuration.queue_configurations.get_or_insert_default()).extend(ours);
        Ok(())
    }

    fn notifications(&self) -> Result<Vec<QueueConfiguration>, String> {
        let prefix = match self.path {
            "" => String::new(),
            path => format!("{}/", utf8_percent_encode(path, ENCODED)).replace(' ', "+"),
        };
        let created = vec![Event::S3ObjectCreated];
        let changed = vec![Event::S3ObjectCreated, Event::S3ObjectRemoved];
        let suffixes = COMPLETIONS.map(|it| (it, &created)).into_iter();
        let suffixes = suffixes.chain(RARE_CHANGES.map(|it| (it, &changed)));
        let notification = |(number, (suffix, events)): (usize, (&str, &Vec<Event>))| {
            let rules = [
                (FilterRuleName::Prefix, prefix.as_str()),
                (FilterRuleName::Suffix, suffix),
            ];
            let rules = (rules.into_iter().filter(|(_, value)| !value.is_empty()))
                .map(|(name, value)| FilterRule::builder().name(name).value(value).build());
            let key = S3KeyFilter::builder().set_filter_rules(Some(rules.collect()));
            QueueConfiguration::builder()
                .id(format!("{}{number}", id_prefix(self.subscription)))
                .queue_arn(self.queue_arn)
                .set_events(Some(events.clone()))
                .filter(
                    NotificationConfigurationFilter::builder()
                        .key(key.build())
                        .build(),
                )
                .build()
                .map_err(|error| error.to_string())
        };
        suffixes.enumerate().map(notification).collect()
    }
}

fn entries(configuration: &NotificationConfiguration) -> impl Iterator<Item = Entry<'_>> {
    let topics = configuration.topic_configurations().iter().map(|it| Entry {
        id: it.id(),
        destination: it.topic_arn(),
        events: it.events(),
        filter: it.filter(),
    });
    let functions = configuration.lambda_function_configurations().iter();
    let functions = functions.map(|it| Entry {
        id: it.id(),
        destination: it.lambda_function_arn(),
        events: it.events(),
        filter: it.filter(),
    });
    let queues = configuration.queue_configurations().iter();
    queues.map(Entry::of_queue).chain(topics).chain(functions)
}

impl<'a> Entry<'a> {
    fn of_queue(queue: &'a QueueConfiguration) -> Self {
        Self {
            id: queue.id(),
            destination: queue.queue_arn(),
            events: queue.events(),
            filter: queue.filter(),
        }
    }

    /// S3 takes a rule's name in lower case, and gives it back capitalised.
    fn rule(&self, name: &str) -> &'a str {
        let key = self.filter.and_then(NotificationConfigurationFilter::key);
        let mut rules = key.into_iter().flat_map(S3KeyFilter::filter_rules);
        let rule = rules.find(|it| {
            it.name()
                .is_some_and(|it| it.as_str().eq_ignore_ascii_case(name))
        });
        rule.and_then(FilterRule::value).unwrap_or_default()
    }

    /// `own` names whole families of events, such as `s3:ObjectCreated:*`.
    fn overlaps(&self, own: &Entry) -> bool {
        let is_shared = |event: &Event| {
            let mut families = own
                .events
                .iter()
                .map(|it| it.as_str().trim_end_matches('*'));
            families.any(|family| event.as_str().starts_with(family))
        };
        let [prefixes, suffixes] = ["prefix", "suffix"].map(|it| (self.rule(it), own.rule(it)));
        self.events.iter().any(is_shared)
            && (prefixes.0.starts_with(prefixes.1) || prefixes.1.starts_with(prefixes.0))
            && (suffixes.0.ends_with(suffixes.1) || suffixes.1.ends_with(suffixes.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn direct<'a>(subscription: &'a str, path: &'a str) -> Direct<'a> {
        Direct {
            subscription,
            path,
            queue_arn: "queue",
        }
    }

    #[test]
    fn no_two_of_a_subscriptions_own_overlap() {
        let own = direct("a", "").notifications().unwrap();
        for first in own.iter().map(Entry::of_queue) {
            let overlapping = own.iter().filter(|it| Entry::of_queue(it).overlaps(&first));
            assert_eq!(overlapping.count(), 1, "{}", first.rule("suffix"));
        }
    }

    #[test]
    fn subscriptions_share_a_bucket_unless_one_lies_in_the_other() {
        let mut bucket = NotificationConfiguration::builder().build();
        direct("a", "lake/day=1 é").add_to(&mut bucket).unwrap();
        let first = bucket.clone();
        let prefix = Entry::of_queue(&first.queue_configurations()[0]).rule("prefix");
        assert_eq!(prefix, "lake/day%3D1+%C3%A9/");
        direct("a", "lake/day=1 é").add_to(&mut bucket).unwrap();
        direct("b", "lake2").add_to(&mut bucket).unwrap();

        let refusal = direct("c", "lake").add_to(&mut bucket).unwrap_err();
        assert!(refusal.contains("`lakemirror-a-0`"), "{refusal}");
        withdraw(&mut bucket, "b");
        assert_eq!(bucket, first);
    }
}
