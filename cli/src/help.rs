//! The first page of `--help`. clap lists commands under one heading, and this lists them by job.

use std::fmt::Write;

use clap::Subcommand;

use crate::commands::{Command, JOBS};

pub fn template() -> String {
    let all = Command::augment_subcommands(clap::Command::new(""));
    let (heading, literal) = (
        all.get_styles().get_header(),
        all.get_styles().get_literal(),
    );
    let names = all.get_subcommands().map(|it| it.get_name().len());
    let width = names.max().unwrap_or_default();
    let mut page = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (job, names) in JOBS {
        let _ = writeln!(page, "\n{heading}{job}:{heading:#}");
        for command in names.iter().filter_map(|name| all.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about());
            let about = about.map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(page, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    format!("{page}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}")
}

#[test]
fn every_command_is_listed_under_a_job() {
    let page = template();
    for command in Command::augment_subcommands(clap::Command::new("")).get_subcommands() {
        let about = command.get_about().unwrap().to_string();
        assert_eq!(
            page.matches(&format!("  {about}\n")).count(),
            1,
            "{command}"
        );
    }
}
