//! Putting back what a source lost. It only ever creates objects.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::mended::Mended;
use crate::clock::Time;
use crate::engine::{Budget, Engine, Request};
use crate::format::past::{Content, Piece};
use crate::format::totals::{Amount, Totals};
use crate::format::verification::{Check, Fault, Finding, Verdict, Writers};
use crate::format::{Depth, Format, Scope};
use crate::mirror::marker::Marker;
use crate::pass::writer::{Halt, Writer};
use crate::problem::{Problem, ProblemKind, Result};
use crate::state::subscription::{Subscription, Table};
use crate::storage::holdings::{Holdings, Place};
use crate::storage::join::Pairs;
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::spool::Spool;

/// Larger metadata is written once, so a look before its copy is enough.
const CREATED_ATOMICALLY: u64 = 1 << 20;

/// What a source lacks, and its mirror has.
pub struct Repair {
    source: Location,
    mirror: Location,
    format: String,
    files: Spool<Piece>,
    /// Each group follows the one before it, and the last makes the source a table.
    metadata: Vec<Vec<Piece>>,
    amount: Amount,
    /// The source is no table any more.
    pub is_whole_table: bool,
    /// Damage in the source that creating an object does not mend.
    pub beyond_repair: Vec<Finding>,
}

impl Repair {
    pub fn amount(&self) -> Amount {
        self.amount
    }

    /// In the order of writing.
    pub fn pieces(&self) -> impl Iterator<Item = Result<Piece>> {
        let metadata = self.metadata.iter().flatten().cloned();
        self.files.iter().chain(metadata.map(Ok))
    }
}

impl Engine {
    /// Writes nothing.
    pub async fn find_losses(&self, source: &Location, mirror: &Location) -> Result<Repair> {
        let store = self.storage.mirror(mirror)?;
        let copy = Reader::new(store.clone());
        let marker = marker_for_repair(&copy, source).await?;
        let format = self.formats.named(&marker.format)?.as_ref();
        // As a mirror, so that a folder that is gone reads as empty.
        let source_store = self.storage.mirror(source)?;
        let original = Reader::new(source_store.clone());
        let found = self.formats.detect_in(&original).await?;
        let is_whole_table = match found {
            None => true,
            Some(name) => {
                name == format.name()
                    && format
                        .metadata_objects(&original)
                        .await?
                        .concat()
                        .is_empty()
            }
        };
        if is_whole_table && marker.scope == Scope::Timeline {
            let cause =
                "the source has lost its table, and a mirror in scope `timeline` holds no data";
            return Err(Problem::refused(
                mirror,
                cause,
                "Put the table back from a replica",
            ));
        }
        let groups = format.metadata_objects(&copy).await?;
        let mut repair = Repair {
            source: source.clone(),
            mirror: mirror.clone(),
            format: marker.format.clone(),
            files: Spool::default(),
            metadata: vec![Vec::new(); groups.len()],
            amount: Amount::default(),
            is_whole_table,
            beyond_repair: Vec::new(),
        };
        // They are removed in this order, and so are put back in the reverse.
        let group_of: BTreeMap<&str, usize> = (groups.iter().rev().enumerate())
            .flat_map(|(number, group)| group.iter().map(move |it| (it.key.as_str(), number)))
            .collect();
        let mut put_back = |piece: Piece| {
            repair.amount.count(piece.size());
            match group_of.get(piece.key.as_str()) {
                Some(group) => repair.metadata[*group].push(piece),
                None => drop(repair.files.push(&piece)),
            }
        };
        if is_whole_table {
            let mut pairs = Pairs::new(Some(&original), &copy, "");
            while let Some(pair) = pairs.next().await? {
                if let (None, Some(object)) = (&pair.source, &pair.mirror) {
                    put_back(Piece::copy(&pair.key, object));
                }
            }
            return Ok(repair);
        }
        self.refuse_another_table(source, mirror, &marker, found)
            .await?;
        let mut mended = Mended {
            source: source_store,
            mirror: store,
            copies: BTreeMap::new(),
        };
        let beyond_repair = mend(&mut mended, format, &marker, self.clock.now()).await?;
        for (key, copy) in &mended.copies {
            put_back(Piece::copy(key, copy));
        }
        repair.beyond_repair = beyond_repair;
        Ok(repair)
    }

    /// Returns what it created. A key that was taken meanwhile is left as it is.
    pub async fn repair(&self, repair: &Repair, budget: &Budget) -> Result<Totals> {
        let writer = Writer::open(self, budget, Some(&repair.mirror), &repair.source, "")?;
        let format = self.formats.named(&repair.format)?;
        let (source, mirror) = (
            writer.reader(),
            Reader::new(self.storage.mirror(&repair.mirror)?),
        );
        if let Some(observer) = &self.observer {
            observer.expects(repair.amount.files);
        }
        let create = async |piece: Result<Piece>| {
            let piece = piece?;
            // A writer may take a name of metadata at any moment, and only a put has a condition.
            // A folder gets a copy all the same: that keeps the file's time, which Hudi 0.x reads.
            let may_be_taken = !format.is_data(&piece.key) && piece.size() <= CREATED_ATOMICALLY;
            match &piece.content {
                Content::Copy(from) if may_be_taken && repair.source.bucket().is_some() => {
                    let fetched = mirror.read(&from.key, CREATED_ATOMICALLY).await?;
                    let fetched = fetched.ok_or_else(|| Halt::Missing(vec![from.key.clone()]))?;
                    writer.create(&piece, fetched.bytes).await.map(drop)
                }
                _ if source.head(&piece.key).await?.is_some() => Ok(()),
                _ => writer.place(&piece).await,
            }
        };
        let written = async {
            writer.land(repair.files.iter().map(create)).await?;
            for group in &repair.metadata {
                writer
                    .land(group.iter().cloned().map(Ok).map(create))
                    .await?;
            }
            Ok(writer.totals())
        };
        written
            .await
            .map_err(|halt: Halt| halt.into_problem(&repair.source))
    }

    async fn refuse_another_table(
        &self,
        source: &Location,
        mirror: &Location,
        marker: &Marker,
        found: Option<&str>,
    ) -> Result<()> {
        let subscription = Subscription::new(source.clone(), mirror.clone(), marker.scope);
        let table = Table {
            path: String::new(),
            format: found.unwrap_or(&marker.format).to_owned(),
        };
        let request = Request::new(&subscription, &table, Depth::Full);
        match self.preview_first_plan(&request).await {
            Err(problem) if problem.kind == ProblemKind::Recreated => Err(Problem::refused(
                source,
                format!(
                    "it is another table than the mirror's now ({})",
                    problem.cause
                ),
                "Move it away and repair again, or make a table elsewhere with `lakemirror restore`",
            )),
            _ => Ok(()),
        }
    }
}

async fn marker_for_repair(mirror: &Reader, source: &Location) -> Result<Marker> {
    let refused = |cause: String, remedy| Err(Problem::refused(mirror.location(), cause, remedy));
    match Marker::read(mirror).await?.map(|stored| stored.marker) {
        None => refused(
            format!("it has no {}, so it is no mirror", reserved::MARKER),
            "Give the source first, and then its mirror",
        ),
        Some(marker) if marker.source != *source => refused(
            format!("it is the mirror of another source, {}", marker.source),
            "Give that source, or make a table elsewhere with `lakemirror restore`",
        ),
        Some(marker) if marker.promoted.is_some() => refused(
            "it was promoted, and is a table of its own".to_owned(),
            "Run `lakemirror failback` to make the old source its mirror",
        ),
        Some(marker) if marker.is_switching() || marker.adopting => refused(
            "it is being rebuilt or adopted, and is not a whole replica".to_owned(),
            "Let `lakemirror sync` finish that first",
        ),
        Some(marker) => Ok(marker),
    }
}

/// Adds copies until the source would be whole, or none helps. Returns the damage that is left.
async fn mend(
    mended: &mut Mended,
    format: &dyn Format,
    marker: &Marker,
    now: Time,
) -> Result<Vec<Finding>> {
    let (mirror, mut listed) = (Reader::new(mended.mirror.clone()), None);
    loop {
        let source = Reader::new(Arc::new(mended.clone()));
        let examine = |writers| damage_in_source(format, (&source, &mirror), marker.scope, writers);
        let damage = examine(Writers::Stopped).await?;
        if damage.is_empty() {
            return Ok(Vec::new());
        }
        let (held, there) = match &mut listed {
            Some(listed) => listed,
            none => none.insert(futures::try_join!(
                Holdings::list(mended.mirror.clone(), marker.generation, now),
                Holdings::list(mended.source.clone(), 1, now)
            )?),
        };
        let known = mended.copies.len();
        for (key, finding) in &damage {
            if there.copies(key)?.iter().any(|it| it.place == Place::Live) {
                continue;
            }
            // What left the replica is of use only if the source's metadata still names it.
            let is_named = finding.fault == Fault::Dangling && format.is_data(key);
            let copies = held.copies(key)?.into_iter();
            let best = (copies.filter(|it| it.place == Place::Live || is_named))
                .min_by_key(|it| (it.place != Place::Live, Reverse(it.object.size)));
            mended
                .copies
                .extend(best.map(|it| (key.clone(), it.object)));
        }
        if mended.copies.len() == known {
            // What a writer left half done is worth mending, but no fault if that cannot be done.
            return Ok(examine(Writers::MayBeAtWork).await?.into_values().collect());
        }
    }
}

async fn damage_in_source(
    format: &dyn Format,
    (source, mirror): (&Reader, &Reader),
    scope: Scope,
    writers: Writers,
) -> Result<BTreeMap<String, Finding>> {
    let damage = Mutex::new(BTreeMap::new());
    let findings = |finding: Finding| {
        if finding.verdict == Verdict::SourceDamage {
            let mut damage = damage.lock().unwrap_or_else(PoisonError::into_inner);
            damage.insert(finding.key.clone(), finding);
        }
    };
    let check = Check {
        source: Some(source),
        mirror,
        scope,
        deep: false,
        findings: &findings,
    };
    format.verify_given(check, writers).await?;
    Ok(damage.into_inner().unwrap_or_else(PoisonError::into_inner))
}
