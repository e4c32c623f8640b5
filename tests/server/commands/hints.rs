//! The argument hints that `redis-cli` shows while a command is typed.

use testkit::Server;

use crate::support::python;
use testkit::redis_cli;

/// The words of a syntax line, without its punctuation.
fn words(syntax: &str) -> Vec<&str> {
    let words = syntax.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
    words.filter(|word| !word.is_empty()).collect()
}

#[test]
fn redis_cli_hints_every_argument_that_help_lists() {
    let server = Server::start();
    let mut client = server.client();
    let help = client.run("STREAM.HELP").texts();
    let lines = help.iter().filter(|line| line.starts_with("STREAM."));
    let syntaxes = lines.map(|line| {
        let is_argument = |letter: char| letter.is_lowercase() || "[(<".contains(letter);
        let (name, arguments) = line.split_at(line.find(is_argument).unwrap_or(line.len()));
        (name.trim().to_owned(), arguments)
    });
    let (names, arguments): (Vec<_>, Vec<_>) = syntaxes.unzip();
    assert!(names.len() >= 19, "{names:?}");

    let session = [
        redis_cli::program().display().to_string(),
        server.port().to_string(),
    ];
    let hints = python::run("hints.py", &[&session[..], &names].concat());
    assert_eq!(hints.lines().count(), names.len());
    for ((name, arguments), hint) in names.iter().zip(arguments).zip(hints.lines()) {
        if client.is_at_least(7, 0) {
            let hinted = words(hint);
            let is_whole = words(arguments).iter().all(|word| hinted.contains(word));
            assert!(is_whole, "{name} {arguments} is hinted as {hint:?}");
        } else if arguments.starts_with("key") && !name.contains(' ') {
            // Without COMMAND DOCS the client knows only where the keys are.
            assert!(hint.starts_with("key"), "{name} is hinted as {hint:?}");
        }
    }
}
