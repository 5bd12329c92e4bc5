//! One side, read whole and checked against itself.

use lakemirror_engine::verification::{Check, Verdict};
use lakemirror_engine::{Reader, Result, Scope};

use crate::examine::{Damage, Examination};
use crate::inventory::Inventory;
use crate::names::Name;
use crate::records::Records;

pub struct Examined<'a> {
    pub records: Records<'a>,
    pub inventory: Inventory,
    pub found: Examination,
    /// The records as they are after the examination. A fault counts only if its record stood
    /// still throughout: what expires meanwhile loses its files as a matter of course.
    pub after: Records<'a>,
}

impl<'a> Examined<'a> {
    /// Lists the objects of scope `listed`, which may be wider than the one examined.
    pub async fn of(reader: &'a Reader, scope: Scope, listed: Scope) -> Result<Self> {
        let with_consumers = scope == Scope::Table;
        let mut records = Records::list(reader, with_consumers).await?;
        let names: Vec<Name> = records.names().cloned().collect();
        records.load(names.clone()).await?;
        let mut inventory = Inventory::list(reader, listed).await?;
        let found = Examination::of(&records, &names, &mut inventory, scope).await?;
        let after = Records::list(reader, with_consumers).await?;
        Ok(Self {
            records,
            inventory,
            found,
            after,
        })
    }

    pub fn stood_still(&self, name: &Name) -> bool {
        self.records.get(name) == self.after.get(name)
    }

    /// Reports each flawed object once, with the newest record that it breaks.
    pub fn report_damage(
        &self,
        check: &Check<'_>,
        place: &str,
        verdict: impl Fn(&Damage) -> Verdict,
    ) {
        for (key, damage) in &self.found.damage {
            let Some(record) = damage.records.iter().rfind(|name| self.stood_still(name)) else {
                continue;
            };
            let mut detail = format!("it {} {place}", damage.flaw.cause);
            if record.to_string() != *key {
                detail += &format!(", and {record} needs it");
            }
            check.report(verdict(damage), damage.flaw.fault, key, detail);
        }
    }
}
