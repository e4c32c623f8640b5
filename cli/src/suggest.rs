//! Commands for a person to paste.

use safestream_common::text::argument;

use crate::connect::Request;

/// A line each. The database is always named, since the lines pasted before may have chosen another.
pub fn in_redis_cli(db: u64, requests: &[Request]) -> String {
    let lines = [format!("SELECT {db}")]
        .into_iter()
        .chain(requests.iter().map(Request::line));
    Vec::from_iter(lines).join("\n")
}

/// Of this program, for a shell. Each `@` in `line` takes the next of `names`.
pub fn command(db: u64, line: &str, names: &[&[u8]]) -> String {
    let (mut names, mut has_quotes) = (names.iter(), false);
    let words = line.split(' ').map(|word| match word {
        "@" => {
            let name = argument(names.next().copied().unwrap_or_default());
            // A bare name must not pass for an option, or for one of zsh's expansions.
            if !name.starts_with(['"', '-', '=']) {
                return name;
            }
            has_quotes = true;
            format!("'\"{}\"'", name.trim_matches('"').replace('\'', "\\x27"))
        }
        word => word.into(),
    });
    let words = Vec::from_iter(words).join(" ");
    let quoted = if has_quotes { "--quoted-input " } else { "" };
    let db = if db > 0 {
        format!("-n {db} ")
    } else {
        String::new()
    };
    format!("safestream {db}{quoted}{words}")
}
