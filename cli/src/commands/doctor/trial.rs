//! The result of one check, and the policy statement that would mend it.

use std::fmt::Display;
use std::time::Duration;

use lakemirror_engine::location::Service;
use lakemirror_engine::store::Abilities;
use lakemirror_engine::{Location, Problem, ProblemKind};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Ok,
    /// Mirroring works, though not as well as it could; or the check could not be made.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub check: &'static str,
    pub object: String,
    pub result: Grade,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// What an IAM policy lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statement: Option<Value>,
    /// What a store was seen to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abilities: Option<Abilities>,
    /// How long a canary's commit took to arrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

/// A permission that a check needs.
pub struct Grant {
    action: String,
    resource: String,
}

impl Grant {
    pub fn new(action: &str, resource: impl Display) -> Self {
        Self {
            action: action.to_owned(),
            resource: resource.to_string(),
        }
    }

    pub fn on_bucket(action: &str, location: &Location) -> Option<Self> {
        let is_s3 = matches!(location.service(), Service::S3 | Service::S3At(_));
        let bucket = location.bucket().filter(|_| is_s3)?;
        let arn = format!("arn:{}:s3:::{bucket}", partition());
        Some(Self::new(action, arn))
    }

    pub fn on_objects(action: &str, location: &Location) -> Option<Self> {
        let mut grant = Self::on_bucket(action, location)?;
        grant.resource += &format!("/{}", location.join("*").path());
        Some(grant)
    }

    /// S3 reports a key's refusal as its own, and names the action and the key in its message.
    fn of_kms_denial(message: &str) -> Option<Self> {
        let word = |test: fn(&str) -> bool| {
            let words = message.split_whitespace();
            words
                .map(|word| word.trim_matches(['"', ',', '.']))
                .find(|word| test(word))
        };
        let action = word(|word| word.starts_with("kms:"))?;
        let key = word(|word| word.starts_with("arn:") && word.contains(":kms:"));
        Some(Self::new(action, key.unwrap_or("THE-KEY-ARN")))
    }

    fn statement(&self) -> Value {
        json!({ "Effect": "Allow", "Action": self.action, "Resource": self.resource })
    }
}

/// The part of an ARN that differs in China and GovCloud.
pub fn partition() -> &'static str {
    let region = std::env::var("AWS_REGION").or_else(|_| std::env::var("AWS_DEFAULT_REGION"));
    match region {
        Ok(region) if region.starts_with("cn-") => "aws-cn",
        Ok(region) if region.starts_with("us-gov-") => "aws-us-gov",
        _ => "aws",
    }
}

impl Trial {
    pub fn ok(check: &'static str, object: impl Display) -> Self {
        Self {
            check,
            object: object.to_string(),
            result: Grade::Ok,
            cause: None,
            remedy: None,
            statement: None,
            abilities: None,
            seconds: None,
        }
    }

    pub fn failed(self, cause: impl Display, remedy: impl Display) -> Self {
        Self {
            result: Grade::Failed,
            cause: Some(cause.to_string()),
            remedy: Some(remedy.to_string()),
            ..self
        }
    }

    pub fn warning(self, cause: impl Display, remedy: impl Display) -> Self {
        self.failed(cause, remedy).softened()
    }

    pub fn softened(self) -> Self {
        Self {
            result: Grade::Warning,
            ..self
        }
    }

    pub fn taking(self, time: Duration) -> Self {
        Self {
            seconds: Some(time.as_millis() as f64 / 1000.0),
            ..self
        }
    }

    pub fn with_statement(self, statement: Value) -> Self {
        Self {
            statement: Some(statement),
            ..self
        }
    }

    pub fn with_abilities(self, abilities: Abilities) -> Self {
        Self {
            abilities: Some(abilities),
            ..self
        }
    }

    /// Fails with `problem`, and if that is a denial, asks for `grant`.
    pub fn because(self, problem: &Problem, grant: Option<Grant>) -> Self {
        let grant = Grant::of_kms_denial(&problem.cause).or(grant);
        match grant.filter(|_| problem.kind == ProblemKind::Denied) {
            Some(grant) => {
                let remedy = "Add this statement to the identity's policy, and see that no bucket, key or organisation policy denies it";
                (self.failed(&problem.cause, remedy)).with_statement(grant.statement())
            }
            None if problem.kind == ProblemKind::Denied => {
                self.failed(&problem.cause, "Give this user access to it")
            }
            None if problem.kind == ProblemKind::Unavailable => {
                self.failed(&problem.cause, "Check the endpoint and the network")
            }
            None => self.failed(&problem.cause, &problem.remedy),
        }
    }

    pub fn unless<T, E: Into<Problem>>(self, tried: Result<T, E>, grant: Option<Grant>) -> Self {
        match tried {
            Ok(_) => self,
            Err(error) => self.because(&error.into(), grant),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.result == Grade::Ok
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_by_a_key_asks_for_the_key_and_not_the_bucket() {
        let key = "arn:aws:kms:eu-west-1:111111111111:key/0a1b";
        let cause = format!(
            "cannot read: AccessDenied: User: arn:aws:sts::111111111111:assumed-role/r/s is not authorized to perform: kms:Decrypt on resource: {key} because no identity-based policy allows the kms:Decrypt action"
        );
        let problem = Problem::new(ProblemKind::Denied, "s3://b/t", cause, "");
        let grant = Grant::on_objects("s3:GetObject", &Location::s3("b", "t"));
        assert_eq!(
            Trial::ok("read", "").because(&problem, grant).statement,
            Some(json!({ "Effect": "Allow", "Action": "kms:Decrypt", "Resource": key }))
        );
    }
}
