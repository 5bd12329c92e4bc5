//! A life that a test spells out, operation by operation. Seeds then vary only its details, its
//! timing and the faults, so that the case keeps its meaning when a planner's requests change.

use super::{Tempo, Writer};

/// Longer than any batch window, and a pass after it.
const CATCHING_UP_MILLIS: u64 = 8000;

impl Writer {
    /// The words are separated by commas. `None` if an operation  found nothing to do with the
    /// details that this seed chose.
    pub(super) fn tell(&mut self, story: &str) -> Option<()> {
        story.split(", ").try_for_each(|word| self.act(word))
    }

    fn act(&mut self, word: &str) -> Option<()> {
        match word {
            "wait" => self.clock += CATCHING_UP_MILLIS,
            "pause" => self.clock += self.rng.within(0..=2000),
            "as usual" => self.tempo = Tempo::Usual,
            "hurry" => self.tempo = Tempo::Hurried,
            "dawdle" => self.tempo = Tempo::Dawdling,
            "create" => self.create(),
            "remove everything" => self.remove_everything(),
            "lose a commit" => self.lose_a_commit(),
            "lose a pending write" => self.lose_a_pending_write()?,
            "commit" => self.commit()?,
            "begin" => self.begin_commit()?,
            "finish" => self.finish_any_job()?,
            "fail" => self.fail_job()?,
            "roll back failed" => self.roll_back_failed()?,
            "roll back" => self.roll_back_completed()?,
            "compact" => self.begin_compaction().map(|()| self.drain())?,
            "plan a compaction" => self.begin_compaction()?,
            "overwrite" => self.overwrite_partition().map(|()| self.drain())?,
            "drop a folder" => {
                self.act("overwrite")?;
                self.record.unnamed.first()?;
            }
            "clean" => self.clean().map(|()| self.finish_clean().unwrap_or(()))?,
            "plan a clean" => {
                self.clean()?;
                self.memory.clean.as_ref()?;
            }
            "archive" => self.archive()?,
            "merge archives" => self.merge_archives()?,
            "savepoint" => self.create_savepoint()?,
            "restore" => self.restore()?,
            "rewrite properties" => self.rewrite_properties()?,
            "upgrade" => self.change_version_to(9),
            "downgrade" => self.change_version_to(6),
            "compact the metadata table" => self.compact_metadata_table()?,
            "archive the metadata table" => self.archive_metadata_table()?,
            "drop the metadata table" => self.drop_metadata_table()?,
            "index" => self.add_or_drop_index()?,
            "redefine indexes" => self.put_index_definitions(),
            _ => panic!("a Hudi story has no word `{word}`"),
        }
        Some(())
    }
}
