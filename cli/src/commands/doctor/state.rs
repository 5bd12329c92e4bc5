//! Trying each request on a DynamoDB state table.

use lakemirror_aws::{Aws, inspect};

use super::trial::{Grant, Trial, partition};

pub async fn check(aws: &Aws, table: &str) -> Vec<Trial> {
    let region = (aws.config().await.region()).map_or("*", |region| region.as_ref());
    let arn = match table.starts_with("arn:") {
        true => table.to_owned(),
        false => format!("arn:{}:dynamodb:{region}:*:table/{table}", partition()),
    };
    let trial = |(action, result)| {
        Trial::ok(action, format!("dynamodb://{table}"))
            .unless(result, Some(Grant::new(action, &arn)))
    };
    inspect::try_state_table(aws, table).await.map(trial).into()
}
