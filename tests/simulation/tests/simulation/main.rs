mod excuses;
mod hudi;
mod hudi_stories;
mod paimon;
mod sabotage;
