//! A table's life from words, for cases that must not depend on what a seed picks.

use super::upkeep::BRANCH;
use super::writer::{Change, MAIN, Writer};

impl Writer {
    /// Runs one word of a story. The seed still picks timings, names and the mirror's faults.
    pub fn tell(&mut self, word: &str) {
        self.rest();
        match word {
            "long-changelogs" => (self.retains_changelogs, self.makes_changelogs) = (true, false),
            "producer" => self.makes_changelogs = true,
            "hive-names" => self.repeats_names = true,
            "append" => self.commit_change(MAIN, Change::Append),
            "overwrite" => self.commit_change(MAIN, Change::Overwrite),
            "expire" => self.expire_oldest(1),
            "tag" => self.tag(),
            "roll-back" => self.roll_back(),
            "branch" => self.create_branch(),
            "append-to-branch" => self.commit_change(BRANCH, Change::Append),
            "alter" => self.add_schema(MAIN),
            "alter-branch" => self.add_schema(BRANCH),
            "fast-forward" => {
                let branch = self.line(BRANCH).clone();
                self.fast_forward(&branch);
            }
            "drop-branch" => self.drop_branch(),
            other => panic!("no story has the word {other}"),
        }
    }
}
