//! What a newcomer can do after the first `sync` of a source.

use lakemirror_engine::{Scope, Subscription};

use crate::app::App;
use crate::human::shell_word;

pub fn print(app: &App, subscription: &Subscription) {
    let (source, mirror) = (&subscription.source, &subscription.mirror);
    let mut verify = "verify".to_owned();
    for (flag, globs) in [
        ("include", &subscription.include),
        ("exclude", &subscription.exclude),
    ] {
        verify.extend(
            globs
                .iter()
                .map(|it| format!(" --{flag} {}", shell_word(it))),
        );
    }
    let mut steps = vec![
        ("keep it up to date", as_watch(std::env::args().skip(1))),
        ("see its state and lag", app.command_line("status", &[])),
        ("check it", app.command_line(&verify, &[source, mirror])),
        ("list its history", app.command_line("timeline", &[mirror])),
    ];
    if subscription.scope == Scope::Timeline {
        steps.push((
            "copy the data too",
            "add --scope table, for a replica that engines can read".to_owned(),
        ));
    }
    app.output.note("");
    app.output.note("The mirror is made. Next, you can");
    for (aim, command) in steps {
        app.output.note(format_args!("  {aim:<23}{command}"));
    }
}

/// The user's own command line, so that `watch` keeps every rule that `sync` was given.
fn as_watch(arguments: impl Iterator<Item = String>) -> String {
    let mut words = vec!["lakemirror".to_owned()];
    let mut is_renamed = false;
    for argument in arguments.filter(|it| it != "--scrub") {
        let is_command =
            !is_renamed && argument == "sync" && words.last().is_some_and(|it| it != "--state");
        is_renamed |= is_command;
        words.push(shell_word(if is_command { "watch" } else { &argument }));
    }
    words.join(" ")
}

#[test]
fn watch_gets_the_rules_of_the_sync() {
    let given = "--state sync sync sync b --scrub --exclude t*".split(' ');
    assert_eq!(
        as_watch(given.map(str::to_owned)),
        "lakemirror --state sync watch sync b --exclude 't*'"
    );
}
