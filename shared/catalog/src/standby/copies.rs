//! The two catalogs, which of their entries are concerned, and the databases that hold them.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakemirror_aws::Aws;
use lakemirror_engine::location::stays_inside;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{Catalogs, Engine, Result, Storage, Subscription};
use tokio::sync::Mutex;

use crate::definition::{Definition, Mark, Name};
use crate::glue::{Catalog, Editor, Writing, Written, until_settled};
use crate::places::{Relocation, Root};
use crate::report::Survey;

pub struct Standby<'a> {
    pub(super) engine: &'a Engine,
    pub(super) storage: Arc<dyn Storage>,
    pub(super) subscription: &'a Subscription,
    pub(super) catalogs: &'a Catalogs,
    pub(super) from: Catalog,
    pub(super) to: Editor,
    pub(super) relocation: Relocation,
    pub(super) adopts: bool,
    filter: Filter,
    /// Those that this run has seen to.
    databases: Mutex<BTreeSet<String>>,
}

impl<'a> Standby<'a> {
    /// It acts under the subscription's role, if that has one.
    pub fn new(
        engine: &'a Engine,
        aws: &Aws,
        (subscription, catalogs): (&'a Subscription, &'a Catalogs),
        writing: Writing,
    ) -> Result<Self> {
        catalogs.validate()?;
        let role = subscription.role.as_deref();
        let aws = role.map_or_else(|| aws.clone(), |role| aws.assuming(role));
        let assumed = role.and_then(|role| engine.storage.assuming(role));
        Ok(Self {
            engine,
            storage: assumed.unwrap_or_else(|| engine.storage.clone()),
            subscription,
            catalogs,
            from: Catalog::open(&aws, &catalogs.from),
            to: Editor::open(&aws, &catalogs.to, writing),
            relocation: Relocation::new([&subscription.source], &subscription.mirror),
            adopts: false,
            filter: subscription.filter()?,
            databases: Mutex::default(),
        })
    }

    /// Takes over an entry that others made, if it names the table or its replica.
    pub fn adopting(mut self, adopts: bool) -> Self {
        self.adopts = adopts;
        self
    }

    /// The entries under the source, and those that were registered earlier, by their names in
    /// the source's catalog.
    pub async fn survey(&self) -> Result<Survey> {
        let (mut problems, mut standby_problems) = (Vec::new(), Vec::new());
        let original = |entry: &Name| {
            let database = self.catalogs.original_name(&entry.database)?.to_owned();
            Some(Name {
                database,
                name: entry.name.clone(),
            })
        };
        let is_ours = |entry: &Name, copy: &Definition| {
            original(entry).is_some_and(|it| self.path_of_copy(&it, copy).is_some())
        };
        let may_be_ours = |database: &str| self.catalogs.original_name(database).is_some();
        let (originals, copies) = futures::try_join!(
            (self.from).search(
                |_| true,
                |_, it| self.path_of_original(it).is_some(),
                &mut problems
            ),
            (self.to.catalog).search(may_be_ours, is_ours, &mut standby_problems),
        )?;
        problems.append(&mut standby_problems);
        let all: BTreeSet<Name> = copies
            .iter()
            .filter_map(original)
            .chain(originals)
            .collect();
        let entries = all.into_iter().collect();
        Ok(Survey { entries, problems })
    }

    fn is_covered(&self, path: &str) -> bool {
        (path.is_empty() || stays_inside(path)) && self.filter.accepts(path)
    }

    /// Where under the source an entry's table lies.
    pub(super) fn path_of_original(&self, original: &Definition) -> Option<String> {
        let source = Root::new(&self.subscription.source);
        let path = original.roots().find_map(|root| source.path_to(&root))?;
        self.is_covered(&path).then_some(path)
    }

    /// Where under the mirror a copy's table lies, if we made it from `original` and nobody has
    /// pointed it elsewhere.
    pub(super) fn path_of_copy(&self, original: &Name, copy: &Definition) -> Option<String> {
        let Mark { origin, replica } = copy.mark()?;
        let path = Root::new(&self.subscription.mirror).path_to(&replica)?;
        let is_ours =
            origin == self.origin(&original.database) && copy.roots().any(|it| it == replica);
        (is_ours && self.is_covered(&path)).then_some(path)
    }

    fn origin(&self, database: &str) -> String {
        format!("{}/{database}", self.catalogs.from)
    }

    /// For what is copied from `database`, and lies at `path` under the mirror.
    pub(super) fn mark(&self, database: &str, path: &str) -> Mark {
        let replica = Root::new(&self.subscription.mirror.join(path));
        Mark {
            origin: self.origin(database),
            replica: replica.as_str().to_owned(),
        }
    }

    /// A database that somebody else made is used as it is.
    pub(super) async fn copy_database(&self, database: &str) -> Result<()> {
        let mut seen = self.databases.lock().await;
        if seen.contains(database) {
            return Ok(());
        }
        let (name, mark) = (
            self.catalogs.standby_name(database),
            self.mark(database, ""),
        );
        let copying = async || {
            let (original, copy) = futures::try_join!(
                self.from.database(database),
                self.to.catalog.database(&name)
            )?;
            let Some(mut wanted) = original else {
                return Ok(Written::Done(()));
            };
            wanted.relocate(&self.relocation);
            wanted.rename(&name);
            wanted.set_mark(&mark);
            match copy {
                None => self.to.create_database(&wanted).await,
                Some(copy)
                    if copy.mark().as_ref() == Some(&mark) && copy.digest() != wanted.digest() =>
                {
                    self.to.update_database(&wanted).await
                }
                Some(_) => Ok(Written::Done(())),
            }
        };
        until_settled(&self.to.catalog.url(&name), copying).await?;
        seen.insert(database.to_owned());
        Ok(())
    }
}
