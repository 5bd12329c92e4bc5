//! What a comparison says of one object.

use lakemirror_engine::Object;
use lakemirror_engine::verification::{Fault, Verdict};

use crate::table::objects::Omission;

/// What makes the mirror right again, with the table online.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mend {
    /// An ordinary pass does, or nothing can.
    Nothing,
    Copy,
    /// The source's cleaner took it.
    Remove,
    /// No commit wrote it. It may be someone's only copy, so it is set aside.
    SetAside,
    /// The mirror's is the only whole copy, and goes only on an operator's word.
    AcceptLoss,
}

pub(crate) struct FileFault {
    pub key: String,
    pub original: Option<Object>,
    pub copy: Option<Object>,
    pub verdict: Verdict,
    pub fault: Fault,
    pub detail: String,
    pub mend: Mend,
}

#[derive(Default)]
pub(crate) struct FileFindings<'r> {
    pub faults: Vec<FileFault>,
    /// Source objects that the mirror rightly lacks.
    pub left_behind: Vec<(&'r Object, Omission)>,
}

pub(super) enum Judgement {
    Sound,
    LeftBehind(Omission),
    Faulty(Verdict, Fault, String, Mend),
}

pub(super) fn faulty(verdict: Verdict, fault: Fault, detail: &str, mend: Mend) -> Judgement {
    Judgement::Faulty(verdict, fault, detail.to_owned(), mend)
}

pub(super) fn not_yet_copied() -> Judgement {
    let detail = "the mirror has not copied it yet";
    faulty(Verdict::Lag, Fault::Missing, detail, Mend::Nothing)
}

pub(super) fn not_yet_removed() -> Judgement {
    let detail = "the source has removed it, and the mirror not yet";
    faulty(Verdict::Lag, Fault::Extra, detail, Mend::Nothing)
}

impl<'r> FileFindings<'r> {
    pub(super) fn add(
        &mut self,
        key: &str,
        (original, copy): (Option<&'r Object>, Option<&Object>),
        judgement: Judgement,
    ) {
        match judgement {
            Judgement::Sound => {}
            Judgement::LeftBehind(why) => self.left_behind.extend(original.map(|it| (it, why))),
            Judgement::Faulty(verdict, fault, detail, mend) => self.faults.push(FileFault {
                key: key.to_owned(),
                original: original.cloned(),
                copy: copy.cloned(),
                verdict,
                fault,
                detail,
                mend,
            }),
        }
    }
}
