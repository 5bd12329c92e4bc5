//! An excuse is bounded by its share of the seeds.

use std::collections::BTreeMap;

use lakemirror_simulation::{Granted, Tally};

#[test]
fn an_excuse_that_outgrows_its_share_is_a_failure() {
    let excuse = Granted {
        name: "Rare".to_owned(),
        most_in_ten_thousand: 10,
    };
    let verdict = |needed| {
        let tally = Tally {
            seeds: 2000,
            excused: BTreeMap::from([(excuse.clone(), needed)]),
            ..Tally::default()
        };
        tally.check_excuses()
    };
    assert_eq!(verdict(5), Ok(()));
    let message = "6 of 2000 seeds needed the excuse Rare, and only 5 may";
    assert_eq!(verdict(6), Err(message.to_owned()));
}
