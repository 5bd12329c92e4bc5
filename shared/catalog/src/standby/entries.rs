//! Bringing one entry of the standby catalog up to date.

use lakemirror_engine::promotion::CatalogTerms;
use lakemirror_engine::{Marker, Problem, Reader, Result, Scope, TableState};

use super::copies::Standby;
use super::partitions::Copying;
use crate::definition::{Definition, Name};
use crate::glue::{Written, until_settled};
use crate::places::Root;
use crate::report::{Outcome, Report};

/// What is at a table's place under the mirror.
enum Replica {
    Following(Reader, CatalogTerms),
    /// Its entries stay as they are, for this reason.
    Still(Outcome),
    Missing,
}

impl Standby<'_> {
    /// `entry` is named as in the source's catalog. Both sides are read afresh, so an entry is
    /// dropped only on Glue's word that the original is gone, never because a listing lacked it.
    pub async fn register(&self, entry: &Name) -> Report {
        let copy = Name {
            database: self.catalogs.standby_name(&entry.database),
            name: entry.name.clone(),
        };
        let object = self.to.catalog.url(&copy);
        let mut report = Report::new(&self.catalogs.to, copy);
        let work = async {
            let copying = async || self.copy_table(entry, &mut report).await;
            match until_settled(&object, copying).await? {
                Some(copying) => self.copy_partitions(entry, copying, &mut report).await,
                None => Ok(()),
            }
        };
        let ended = work.await;
        report.end(ended)
    }

    async fn replica(&self, path: &str) -> Result<Replica> {
        let location = self.subscription.mirror.join(path);
        let files = Reader::new(self.storage.mirror(&location)?);
        let (marker, record) =
            futures::try_join!(Marker::read(&files), self.engine.state.table(&location))?;
        let Some(marker) = marker.map(|stored| stored.marker) else {
            return Ok(Replica::Missing);
        };
        Ok(if marker.promoted.is_some() {
            Replica::Still(Outcome::Promoted)
        } else if marker.scope != Scope::Table
            || marker.source != self.subscription.source.join(path)
        {
            Replica::Missing
        } else if record.is_some_and(|it| it.checkpoint.state == TableState::Held) {
            Replica::Still(Outcome::Held)
        } else {
            match self
                .engine
                .formats
                .named(&marker.format)?
                .catalog_terms(&files)
                .await?
            {
                Some(terms) if !marker.adopting => Replica::Following(files, terms),
                _ => Replica::Still(Outcome::NoReplica),
            }
        })
    }

    /// Returns what the partitions need, if the entry has any.
    async fn copy_table(
        &self,
        entry: &Name,
        report: &mut Report,
    ) -> Result<Written<Option<Copying>>> {
        let name = &report.entry.clone();
        let (original, copy) =
            futures::try_join!(self.from.table(entry), self.to.catalog.table(name))?;
        let original = original.and_then(|it| Some((self.path_of_original(&it)?, it)));
        let registered = copy.as_ref().and_then(|it| self.path_of_copy(entry, it));
        let mut leave = |path: &str, outcome| {
            (report.location, report.result) = (Some(self.subscription.mirror.join(path)), outcome);
            Ok(Written::Done(None))
        };
        // An entry leaves a replica only if that one follows its source, or is gone.
        if let Some(before) = &registered
            && original.as_ref().is_none_or(|(path, _)| path != before)
            && let Replica::Still(reason) = self.replica(before).await?
        {
            return leave(before, reason);
        }
        let replica = match &original {
            Some((path, _)) => self.replica(path).await?,
            None => Replica::Missing,
        };
        let (path, mut wanted, files, terms) = match (original, replica, &registered) {
            (Some((path, original)), Replica::Following(files, terms), _) => {
                (path, original, files, terms)
            }
            (Some((path, _)), Replica::Still(reason), _) => return leave(&path, reason),
            (_, _, Some(before)) => {
                self.to.delete_table(name).await?;
                return leave(before, Outcome::Dropped);
            }
            (Some((path, _)), _, None) => return leave(&path, Outcome::NoReplica),
            (None, _, None) => return Ok(Written::Done(None)),
        };
        report.location = Some(files.location());
        if let Some(foreign) = copy.as_ref().filter(|_| registered.is_none()) {
            self.adopt(name, foreign, &path)?;
        }

        wanted.relocate(&self.relocation);
        wanted.meet(&terms);
        wanted.make_external();
        wanted.set_mark(&self.mark(&entry.database, &path));
        self.copy_database(&entry.database).await?;
        if let Written::Overtaken = self.write_table(&wanted, copy, report).await? {
            return Ok(Written::Overtaken);
        }
        let has_folders = wanted.has_partition_folders(&terms);
        let copying = Copying { files, has_folders };
        Ok(Written::Done(
            (!wanted.partition_keys().is_empty()).then_some(copying),
        ))
    }

    /// Fails unless an entry that somebody else made may be taken over.
    fn adopt(&self, name: &Name, foreign: &Definition, path: &str) -> Result<()> {
        let sides = [&self.subscription.source, &self.subscription.mirror];
        let sides = sides.map(|root| Root::new(&root.join(path)));
        let names_the_table = foreign
            .roots()
            .any(|root| sides.iter().any(|it| it.as_str() == root));
        let remedy = match names_the_table {
            true if self.adopts => return Ok(()),
            true => {
                "It names this table or its replica, so `lakemirror catalog --adopt` can take it over"
            }
            false => "Drop or rename it, or give a database prefix or suffix",
        };
        let cause = "the name is taken by an entry that lakemirror does not keep for this pair";
        Err(Problem::refused(self.to.catalog.url(name), cause, remedy))
    }

    async fn write_table(
        &self,
        wanted: &Definition,
        copy: Option<Definition>,
        report: &mut Report,
    ) -> Result<Written> {
        let name = &report.entry;
        let (outcome, written) = match copy {
            Some(copy) if copy.digest() == wanted.digest() => return Ok(Written::Done(())),
            Some(copy) if copy.partition_keys() == wanted.partition_keys() => {
                let update = self.to.update_table(name, wanted, copy.version.as_ref());
                (Outcome::Updated, update.await?)
            }
            // Its partitions would have values for other keys.
            Some(_) => {
                self.to.delete_table(name).await?;
                (Outcome::Created, self.to.create_table(name, wanted).await?)
            }
            None => (Outcome::Created, self.to.create_table(name, wanted).await?),
        };
        if let Written::Done(()) = written {
            report.result = outcome;
        }
        Ok(written)
    }
}
