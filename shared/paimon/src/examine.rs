//! Checks one side against itself: does it hold, whole, all that its roots name?

use std::collections::BTreeMap;

use lakemirror_engine::{Result, Scope};

use crate::inventory::{Inventory, find_stand_ins};
use crate::layout::{File, Layout};
use crate::manifests::{Flaw, Manifests, Root};
use crate::metadata::Schema;
use crate::names::{Branch, Item, Name};
use crate::records::Records;
use crate::walk::Walk;

/// A flaw, and the records that suffer from it.
pub struct Damage {
    pub flaw: Flaw,
    pub records: Vec<Name>,
}

#[derive(Default)]
pub struct Examination {
    /// By the key of the flawed object.
    pub damage: BTreeMap<String, Damage>,
    /// Each file that a root reaches, by its real key where it is there, with one such root.
    pub reached: BTreeMap<String, (File, Name)>,
    /// Some root could not be followed, so `reached` may lack files.
    pub is_partial: bool,
}

impl Examination {
    /// Examines those of `names` that are schemas or roots, which must be loaded.
    pub async fn of(
        records: &Records<'_>,
        names: &[Name],
        inventory: &mut Inventory,
        scope: Scope,
    ) -> Result<Self> {
        let mut found = Self::default();
        let (mut roots, mut schema) = (Vec::new(), None);
        for name in names {
            let Some(bytes) = records.bytes(name) else {
                continue;
            };
            let decoded = match name.item {
                // Names are in order, so the main branch's newest schema is the one that stays.
                Item::Schema(_) => Schema::decode(bytes).map(|decoded| {
                    if name.branch == Branch::Main || schema.is_none() {
                        schema = Some(decoded);
                    }
                }),
                _ if name.item.is_root() => records.root(name).map(|root| roots.push(root)),
                _ => Ok(()),
            };
            if let Err(error) = decoded {
                found.is_partial = true;
                found.note(name, Flaw::undecodable(&name.to_string(), &error));
            }
        }
        for root in roots.iter().filter(|root| !records.has(&root.schema())) {
            found.note(&root.name, Flaw::missing(&root.schema().to_string()));
        }
        let Some(schema) = schema else {
            found.is_partial = true;
            return Ok(found);
        };
        roots.sort_by_key(|root| root.snapshot.id);
        let mut manifests = Manifests::new(vec![records.reader], Layout::of(&schema), scope);
        manifests.load(&roots, None).await?;
        let partitioning = &manifests.layout.partitioning;
        find_stand_ins(&mut [inventory], partitioning, manifests.named_files());
        let mut walk = Walk::new(&manifests);
        for root in &roots {
            found.follow(&mut walk, root, inventory);
        }
        Ok(found)
    }

    fn follow(&mut self, walk: &mut Walk, root: &Root, inventory: &Inventory) {
        let reach = match walk.visit(root) {
            Ok(reach) => reach,
            Err(flaw) => {
                self.is_partial = true;
                return self.note(&root.name, flaw);
            }
        };
        let present = reach
            .optional
            .iter()
            .filter(|file| inventory.find(file).is_some());
        for flaw in reach
            .needed
            .iter()
            .chain(present)
            .filter_map(|file| inventory.check(file).err())
        {
            self.note(&root.name, flaw);
        }
        for file in reach.files() {
            let key = inventory.key_of(file);
            // The newest root is the last to expire.
            self.reached
                .insert(key.to_owned(), (file.clone(), root.name.clone()));
        }
        walk.settle(root, |file| inventory.check(file).is_ok());
    }

    fn note(&mut self, record: &Name, flaw: Flaw) {
        let damage = self.damage.entry(flaw.key.clone());
        damage
            .or_insert(Damage {
                flaw,
                records: Vec::new(),
            })
            .records
            .push(record.clone());
    }

    pub fn is_broken(&self, record: &Name) -> bool {
        self.damage
            .values()
            .any(|damage| damage.records.contains(record))
    }
}
