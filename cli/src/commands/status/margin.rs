//! A table's margin, in words and as JSON.

use lakemirror_engine::Scope;
use lakemirror_engine::margin::Margin;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::human;

pub fn describe(margin: &Margin) -> String {
    let (removal, retention) = (margin.removal, human::duration(margin.retention));
    let keeps = format!("the source's {removal} keeps about {retention} of commits");
    match margin.is_spent() {
        true => format!("none left; {keeps}"),
        false => format!("about {} left; {keeps}", human::duration(margin.left())),
    }
}

pub fn warning(margin: &Margin, scope: Scope) -> String {
    let removal = margin.removal;
    let danger = match margin.is_spent() {
        true => format!("the source's {removal} may have removed commits that the mirror lacks"),
        false => format!(
            "in about {} the source's {removal} will remove commits that the mirror lacks",
            human::duration(margin.left())
        ),
    };
    let outcome = match scope {
        Scope::Table => "The replica must then compare all files to catch up, and skips them",
        Scope::Timeline => "The mirror's history will then lack them",
    };
    format!("{danger}. {outcome}. Get the table going, or let the source retain more.")
}

pub fn serialize<S: Serializer>(margin: &Option<Margin>, serializer: S) -> Result<S::Ok, S::Error> {
    let fields = margin.map(|it| {
        json!({
            "seconds_left": it.left().as_secs_f64(),
            "retention_seconds": it.retention.as_secs_f64(),
            "removal": it.removal,
            "low": it.is_low(),
            "spent": it.is_spent(),
        })
    });
    fields.serialize(serializer)
}
