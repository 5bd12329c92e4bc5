//! Verifying one table, and printing what is found as it is found.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use lakemirror_engine::fleet::table_name;
use lakemirror_engine::reserved;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::verification::{self, Check, Finding, LeftBehind, Reason, Verdict};
use lakemirror_engine::{
    Depth, Location, Marker, Problem, ProblemKind, Request, Result, Scope, Subscription, Table,
};
use serde::Serialize;
use serde_json::json;

use crate::app::App;

pub struct Verifier<'a> {
    pub app: &'a App,
    pub source: Option<Location>,
    pub mirror: Location,
    /// `--scope`.
    pub scope: Option<Scope>,
    /// For a table that has no mirror yet: that of the mirrors beside it.
    pub usual_scope: Scope,
    pub deep: bool,
    pub explain: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub mirror_damage: u64,
    pub source_damage: u64,
    lag: u64,
    notes: u64,
}

#[derive(Default)]
pub struct Tally {
    pub findings: Counts,
    /// Some damage to the mirror shows only in an object's content.
    pub has_deep_damage: bool,
    pub left_behind: BTreeMap<Reason, u64>,
}

/// What the mirror's marker says.
pub enum Ownership {
    /// There is no marker, and no other file.
    Vacant,
    /// There are files, and no marker.
    Unclaimed,
    Unreadable,
    Claimed(Box<Marker>),
}

pub struct Verified {
    pub name: String,
    /// Under both roots.
    pub path: String,
    pub scope: Scope,
    pub ownership: Ownership,
    pub tally: Tally,
    /// Why it could not be verified, or cannot be mirrored.
    pub problem: Option<Problem>,
}

impl Verified {
    pub fn result(&self) -> &'static str {
        let counts = self.tally.findings;
        match (counts.mirror_damage, counts.source_damage, counts.lag) {
            _ if self.problem.is_some() => "failed",
            (1.., _, _) => "damaged",
            (_, 1.., _) => "source_damaged",
            (_, _, 1..) => "behind",
            _ => "ok",
        }
    }
}

impl Verifier<'_> {
    /// `None` for a folder that is no table yet.
    pub async fn verify(&self, table: &Table) -> Option<Verified> {
        let mut verified = Verified {
            name: table_name(&self.mirror, table),
            path: table.path.clone(),
            scope: self.scope.unwrap_or(self.usual_scope),
            ownership: Ownership::Vacant,
            tally: Tally::default(),
            problem: None,
        };
        match self.check(table, &mut verified).await {
            Ok(false) => return None,
            checked => verified.problem = checked.err(),
        }
        self.print(&verified);
        Some(verified)
    }

    /// Returns whether it is a table.
    async fn check(&self, table: &Table, verified: &mut Verified) -> Result<bool> {
        let app = self.app;
        let mirror = app.mirror_reader(&self.mirror)?.at(&table.path);
        let source = self.source.as_ref().map(|it| app.reader(it)).transpose()?;
        let source = source.map(|root| root.at(&table.path));
        match Marker::read(&mirror).await {
            // It is reported as a finding.
            Err(problem) if problem.kind == ProblemKind::Invalid => {
                verified.ownership = Ownership::Unreadable;
            }
            Err(problem) => return Err(problem),
            Ok(Some(stored)) => {
                verified.scope = self.scope.unwrap_or(stored.marker.scope);
                verified.ownership = Ownership::Claimed(Box::new(stored.marker));
            }
            // What `sync` cannot mirror is no damage to a mirror.
            Ok(None) if !self.ask_sync(table, verified.scope).await? => {
                let name = &verified.name;
                app.output.note(format_args!("{name} is no table yet."));
                return Ok(false);
            }
            Ok(None) => {
                let page = mirror.full_page(&ListRequest::recursive("")).await?;
                if (page.objects.iter()).any(|it| !reserved::is_reserved(&it.key)) {
                    verified.ownership = Ownership::Unclaimed;
                }
            }
        }
        let (name, tally) = (verified.name.as_str(), Mutex::new(Tally::default()));
        let lock = || tally.lock().unwrap_or_else(PoisonError::into_inner);
        let check = Check {
            source: source.as_ref(),
            mirror: &mirror,
            scope: verified.scope,
            deep: self.deep,
            findings: &|finding| self.found(name, &mut lock(), &finding),
        };
        let format = app.stateless.formats.named(&table.format)?.as_ref();
        let left_behind = |object| self.left_behind(name, &mut lock(), &object);
        let checked = verification::account(format, check, &left_behind).await;
        verified.tally = std::mem::take(&mut lock());
        checked?;
        // A table may have become one that `sync` refuses, which no command then mends.
        let Counts {
            mirror_damage,
            source_damage,
            lag,
            ..
        } = verified.tally.findings;
        if let Ownership::Claimed(marker) = &verified.ownership
            && Some(&marker.source) == source.map(|it| it.location()).as_ref()
            && mirror_damage + lag > 0
            && source_damage == 0
        {
            self.ask_sync(table, marker.scope).await?;
        }
        Ok(true)
    }

    /// The error is the refusal that `sync` would give. Returns whether it would find a table.
    async fn ask_sync(&self, table: &Table, scope: Scope) -> Result<bool> {
        let Some(source) = &self.source else {
            return Ok(true);
        };
        let subscription = Subscription {
            adopt: true,
            ..Subscription::new(source.clone(), self.mirror.clone(), scope)
        };
        let request = Request::new(&subscription, table, Depth::Full);
        // A file of the mirror that stops a plan is damage, and is reported as that.
        let is_refusal = |problem: &Problem| {
            let in_mirror =
                Location::parse(&problem.object).is_ok_and(|it| self.mirror.overlaps(&it));
            matches!(problem.kind, ProblemKind::Invalid | ProblemKind::Refused) && !in_mirror
        };
        match self.app.stateless.preview_first_plan(&request).await {
            Err(problem) if is_refusal(&problem) => Err(problem),
            previewed => Ok(!previewed.is_ok_and(|it| it.found_no_table())),
        }
    }

    fn found(&self, table: &str, tally: &mut Tally, finding: &Finding) {
        let counts = &mut tally.findings;
        *match finding.verdict {
            Verdict::MirrorDamage => &mut counts.mirror_damage,
            Verdict::SourceDamage => &mut counts.source_damage,
            Verdict::Lag => &mut counts.lag,
            Verdict::Note => &mut counts.notes,
        } += 1;
        tally.has_deep_damage |=
            self.deep && finding.verdict == Verdict::MirrorDamage && finding.is_deep();
        let mut json = json!(finding);
        let word = |field: &str| json[field].as_str().unwrap_or_default().replace('_', " ");
        let (verdict, fault, Finding { key, detail, .. }) =
            (word("verdict"), word("fault"), finding);
        (json["type"], json["table"]) = ("finding".into(), table.into());
        let text = format!("{verdict:<13} {fault:<10} {table}/{key}: {detail}");
        self.app.output.result(json, text);
    }

    fn left_behind(&self, table: &str, tally: &mut Tally, object: &LeftBehind) {
        *tally.left_behind.entry(object.reason).or_default() += 1;
        if self.explain {
            let (mut json, LeftBehind { key, detail, .. }) = (json!(object), object);
            (json["type"], json["table"]) = ("left_behind".into(), table.into());
            let text = format!(
                "left behind   {:<10} {table}/{key}: {detail}",
                words(object.reason)
            );
            self.app.output.result(json, text);
        }
    }

    fn print(&self, verified: &Verified) {
        let Verified {
            name,
            path,
            tally,
            problem,
            ..
        } = verified;
        let (result, scope) = (
            verified.result(),
            problem.is_none().then_some(verified.scope),
        );
        let json = json!({
            "type": "table",
            "table": name,
            "source": self.source.as_ref().map(|it| it.join(path)),
            "mirror": self.mirror.join(path),
            "scope": scope,
            "result": result,
            "findings": tally.findings,
            "left_behind": tally.left_behind,
            "problem": problem,
        });
        let mut text = format!("{result:<13} {name}");
        text.extend(scope.map(|scope| format!("  (scope {scope})")));
        let counts =
            (tally.left_behind.iter()).map(|(it, count)| format!("{count} {}", words(*it)));
        if !tally.left_behind.is_empty() {
            text += &format!("  left behind: {}", counts.collect::<Vec<_>>().join(", "));
        }
        self.app.output.result(json, text);
        if let Some(problem) = problem {
            self.app
                .output
                .error(format_args!("table {name}: {problem}"));
        }
    }
}

fn words(reason: Reason) -> String {
    reason.to_string().replace('_', " ")
}
