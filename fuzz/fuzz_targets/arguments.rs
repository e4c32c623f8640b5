//! Any words, for any command, through the parser and every typed reader behind it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use safestream::base::args::{ANY, Args};
use safestream::base::grammar::{self, Arg};
use safestream::commands;
use safestream::guard::Request;
use std::cell::RefCell;

fn labels(args: &'static [Arg]) -> Vec<&'static str> {
    let labels = RefCell::new(Vec::new());
    grammar::find(args, &|arg| {
        labels.borrow_mut().push(arg.label());
        false
    });
    labels.into_inner()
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
    if let Some(request) = Request::parse(&words) {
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
            .all(|(place, _)| *place < words.len())
    );
    match Args::parse(command.args, &words) {
        Ok(args) => {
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
