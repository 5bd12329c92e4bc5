//! S3's failures, in the engine's terms.

use lakemirror_engine::{StoreError, StoreErrorKind};

use crate::failure::{Failure, Fate};

const PASSING: &[&str] = &[
    "ConditionalRequestConflict",
    "InternalError",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "ThrottlingException",
];

impl Failure {
    pub(super) fn is_absent_key(&self) -> bool {
        self.code == "NoSuchKey"
    }

    pub(super) fn is_false_condition(&self) -> bool {
        self.has_status(412) || self.code == "PreconditionFailed"
    }

    /// For a request that changes nothing that a reader can see, and so can always be repeated.
    pub(super) fn of_read(self, action: &'static str, object: String) -> StoreError {
        self.into_error(action, object, StoreErrorKind::Transient)
    }

    pub(super) fn of_write(self, action: &'static str, object: String) -> StoreError {
        self.into_error(action, object, StoreErrorKind::OutcomeUnknown)
    }

    fn into_error(
        self,
        action: &'static str,
        object: String,
        unanswered: StoreErrorKind,
    ) -> StoreError {
        let kind = match (self.fate, self.code.as_str()) {
            (Fate::NotSent, _) => StoreErrorKind::Denied,
            (Fate::NoConnection, _) => StoreErrorKind::Transient,
            // A gateway that gave up does not know what the server behind it did.
            (Fate::NoAnswer | Fate::Answered(502 | 504), _) => unanswered,
            (_, "NoSuchBucket") => StoreErrorKind::MissingRoot,
            (_, "InvalidObjectState" | "ObjectNotInActiveTierError") => StoreErrorKind::Archived,
            (_, "NoSuchUpload" | "InvalidPart") => StoreErrorKind::ConditionFailed,
            _ if self.is_denial() => StoreErrorKind::Denied,
            _ if self.is_false_condition() => StoreErrorKind::ConditionFailed,
            (Fate::Answered(409 | 429 | 500 | 503), _) => StoreErrorKind::Transient,
            (_, code) if PASSING.contains(&code) => StoreErrorKind::Transient,
            _ => StoreErrorKind::Other,
        };
        StoreError::new(kind, action, object, self.detail)
    }
}

/// A copy names its origin, and says where it was going: S3 does not tell which side failed.
pub(super) fn of_copy(mut failure: Failure, from: String, to: &str) -> StoreError {
    if failure.is_absent_key() || failure.is_false_condition() {
        return origin_changed(from);
    }
    failure.detail = format!("{} (copying to {to})", failure.detail);
    let mut error = failure.of_write("copy", from);
    // No permission helps where the network forbids the copy.
    if error
        .detail
        .contains("VPC endpoints do not support cross-region")
    {
        error.kind = StoreErrorKind::Other;
        error.detail += "; run this where S3 is not reached through a VPC endpoint";
    }
    error
}

/// S3 answers 200 once it has accepted a copy, and one that it then cancels can end with no body.
pub(super) fn confirmed(etag: Option<String>) -> Result<String, Failure> {
    etag.ok_or_else(|| Failure::new(Fate::NoAnswer, "", "the answer does not confirm it"))
}

pub(super) fn origin_changed(from: String) -> StoreError {
    let detail = "it is gone or has changed";
    StoreError::new(StoreErrorKind::OriginChanged, "copy", from, detail)
}
