//! Any words, for any command, through the parser and every typed reader behind it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use safestream::base::args::{ANY, Args};
use safestream::base::glob;
use safestream::base::grammar::{self, Arg};
use safestream::catalog::Cursor;
use safestream::commands;
use safestream::guard;
use safestream::native::ReadSyntax;
use safestream::policy::{BacklogChoice, parse_template};
use std::cell::RefCell;

fn labels(args: &'static [Arg]) -> Vec<&'static str> {
    let labels = RefCell::new(Vec::new());
    grammar::find(args, &|arg| {
        labels.borrow_mut().push(arg.label());
        false
    });
    labels.into_inner()
}

/// A pattern that includes another matches whatever that one does. Templates' rights rest on this.
fn check_globs(wide: &[u8], narrow: &[u8], text: &[u8]) {
    assert!(glob::matches(&glob::escaped(text), text));
    if glob::is_complete(narrow) && glob::includes(wide, narrow) && glob::matches(narrow, text) {
        assert!(glob::matches(wide, text));
    }
}

fuzz_target!(|input: &[u8]| {
    let [choice, text @ ..] = input else { return };
    let all: Vec<_> = commands::all().collect();
    let command = all[usize::from(*choice) % all.len()];
    let labels = labels(command.args);
    // A word of one high byte stands for a keyword, which the fuzzer would be slow to guess.
    let words: Vec<&[u8]> = text
        .split(|&byte| byte == b' ')
        .map(|word| match word {
            [byte @ 0x80..=0xff] if !labels.is_empty() => {
                labels[usize::from(*byte) % labels.len()].as_bytes()
            }
            _ => word,
        })
        .collect();

    let _ = commands::find(&words);
    let _ = Cursor::parse(text);
    if let [wide, narrow, text] = words[..] {
        check_globs(wide, narrow, text);
    }
    let line = (&b"XREADGROUP"[..], &words[..]);
    for read in [ReadSyntax::parse(&line), ReadSyntax::parse_xread(&line)]
        .into_iter()
        .flatten()
    {
        assert!(read.ids().end <= 1 + words.len() && read.ids().len() == read.keys.len());
    }
    for request in guard::requests(&words) {
        assert!(
            request
                .targets
                .iter()
                .all(|target| request.advice(target).is_ascii())
        );
    }
    assert!(
        Args::keys(command.args, &words)
            .iter()
            .all(|place| *place < words.len())
    );
    match Args::parse(command.args, &words) {
        Ok(args) => {
            if command.name == "stream.template set" {
                let _ = (
                    parse_template(&args).map(|template| template.needs()),
                    BacklogChoice::parse(&args),
                );
            }
            for label in labels {
                let _ = (
                    args.optional_number(label, ANY),
                    args.cursor(label),
                    args.range(label),
                );
            }
        }
        Err(error) => assert!(
            error
                .to_string()
                .bytes()
                .all(|byte| (b' '..=b'~').contains(&byte))
        ),
    }
});
