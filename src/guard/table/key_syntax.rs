//! Which keys a command deletes, overwrites or copies.

use crate::base::text::parse_integer;
use crate::catalog::Scope;
use crate::guard::request::{Arguments, Target};
use crate::stream::cost::Handling;

pub type Targets<'a> = Option<Vec<Target<'a>>>;

pub fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

pub fn one<'a>(args: Arguments<'a>, place: usize, scope: Scope<'a>) -> Targets<'a> {
    Some(vec![Target::at(args, place, scope)?])
}

fn each<'a>(
    args: Arguments<'a>,
    places: impl Iterator<Item = usize>,
    scope: Scope<'a>,
) -> Targets<'a> {
    let targets: Vec<_> = places
        .map(|place| Target::at(args, place, scope))
        .collect::<Option<_>>()?;
    (!targets.is_empty()).then_some(targets)
}

fn whole(handling: Handling) -> Scope<'static> {
    Scope::Everything {
        count: u64::MAX,
        handling,
    }
}

/// A command with from `LEAST` to `MOST` arguments, of which the first is freed.
pub fn first<const LEAST: usize, const MOST: usize>(args: Arguments) -> Targets {
    one(args, 0, Scope::Key).filter(|_| (LEAST..=MOST).contains(&args.len()))
}

pub const ANY: usize = usize::MAX;

pub fn all(args: Arguments) -> Targets {
    each(args, 0..args.len(), Scope::Key)
}

/// A later time can overflow, which each server answers in its own way.
fn is_valid_time(word: &[u8]) -> bool {
    parse_integer(word).is_some_and(|time| (1..1 << 52).contains(&time))
}

/// Whether `SET` or `MSETEX` accepts these options, and with them overwrites an existing stream.
fn overwrites_with(options: Arguments) -> bool {
    let lifetime = match options {
        [condition, rest @ ..] if is(condition, "XX") => rest,
        [rest @ .., condition] if is(condition, "XX") => rest,
        _ => options,
    };
    let is_unit = |word| {
        ["EX", "PX", "EXAT", "PXAT"]
            .iter()
            .any(|unit| is(word, unit))
    };
    match lifetime {
        [] => true,
        [keep] => is(keep, "KEEPTTL"),
        [unit, time] => is_unit(unit) && is_valid_time(time),
        _ => false,
    }
}

pub fn set(args: Arguments) -> Targets {
    overwrites_with(args.get(2..)?).then(|| one(args, 0, Scope::Key))?
}

pub fn setex(args: Arguments) -> Targets {
    first::<3, 3>(args).filter(|_| is_valid_time(args[1]))
}

pub fn dump(args: Arguments) -> Targets {
    one(args, 0, whole(Handling::Dump)).filter(|_| args.len() == 1)
}

pub fn flush(args: Arguments) -> Targets {
    (args.len() <= 1 && args.iter().all(|mode| is(mode, "SYNC"))).then(Vec::new)
}

pub fn mset(args: Arguments) -> Targets {
    each(args, (0..args.len()).step_by(2), Scope::Key).filter(|_| args.len().is_multiple_of(2))
}

pub fn msetex(args: Arguments) -> Targets {
    let pairs = usize::try_from(parse_integer(args.first()?)?)
        .ok()
        .filter(|&pairs| pairs <= (args.len() - 1) / 2)?;
    each(args, (0..pairs).map(|pair| 1 + 2 * pair), Scope::Key)
        .filter(|_| overwrites_with(&args[1 + 2 * pairs..]))
}

pub fn rename(args: Arguments) -> Targets {
    one(args, 1, Scope::Key).filter(|_| args.len() == 2)
}

pub fn restore(args: Arguments) -> Targets {
    one(args, 0, Scope::Key).filter(|_| args.iter().skip(3).any(|word| is(word, "REPLACE")))
}

pub fn bitop(args: Arguments) -> Targets {
    one(args, 1, Scope::Key).filter(|_| args.len() >= 3)
}

/// The destination of a `COPY`, and whether it has `REPLACE`.
fn destination(args: Arguments) -> Option<(Target, bool)> {
    let (mut destination, mut options) = (Target::at(args, 1, Scope::Key)?, args[2..].iter());
    let mut replaces = false;
    while let Some(word) = options.next() {
        if is(word, "REPLACE") {
            replaces = true;
        } else if is(word, "DB") && destination.db.is_none() {
            let db = i32::try_from(parse_integer(options.next()?)?).ok()?;
            destination.db = Some(db.try_into().ok()?);
        } else {
            return None;
        }
    }
    Some((destination, replaces))
}

pub fn copied(args: Arguments) -> Targets {
    destination(args).and_then(|_| one(args, 0, whole(Handling::Copy)))
}

pub fn replaced_by_copy(args: Arguments) -> Targets {
    destination(args).and_then(|(target, replaces)| replaces.then(|| vec![target]))
}

/// The places of the options from `start` on. Each known one has its number of values.
fn options(args: Arguments, start: usize, known: &[(&str, usize)]) -> Option<Vec<usize>> {
    let (mut places, mut next) = (Vec::new(), start);
    while let Some(word) = args.get(next) {
        places.push(next);
        next += 1 + known.iter().find(|(name, _)| is(word, name))?.1;
    }
    (next == args.len()).then_some(places)
}

fn last_store<'a>(args: Arguments<'a>, places: Vec<usize>) -> Targets<'a> {
    let place = places
        .into_iter()
        .rfind(|&place| is(args[place], "STORE") || is(args[place], "STOREDIST"))?;
    one(args, place + 1, Scope::Key)
}

const SORT_OPTIONS: &[(&str, usize)] = &[
    ("ASC", 0),
    ("DESC", 0),
    ("ALPHA", 0),
    ("LIMIT", 2),
    ("STORE", 1),
    ("BY", 1),
    ("GET", 1),
];

pub fn sort(args: Arguments) -> Targets {
    last_store(args, options(args, 1, SORT_OPTIONS)?)
}

/// Whether a `SORT` reads keys that it does not name.
pub fn sorts_by_pattern(args: Arguments) -> bool {
    let places = options(args, 1, SORT_OPTIONS).unwrap_or_default();
    places.into_iter().any(|place| {
        is(args[place], "GET") || (is(args[place], "BY") && args[place + 1].contains(&b'*'))
    })
}

pub fn georadius<const FIRST_OPTION: usize>(args: Arguments) -> Targets {
    let known = [
        ("ASC", 0),
        ("DESC", 0),
        ("ANY", 0),
        ("COUNT", 1),
        ("STORE", 1),
        ("STOREDIST", 1),
    ];
    last_store(args, options(args, FIRST_OPTION, &known)?)
}

/// `host port key db timeout [options] [KEYS key…]`
pub fn migrate(args: Arguments) -> Targets {
    let mut next = 5;
    while let Some(word) = args.get(next) {
        next += match &word.to_ascii_uppercase()[..] {
            b"KEYS" => {
                return each(args, next + 1..args.len(), whole(Handling::Dump))
                    .filter(|_| args[2].is_empty());
            }
            b"COPY" | b"REPLACE" => 1,
            b"AUTH" => 2,
            b"AUTH2" => 3,
            _ => return None,
        };
    }
    one(args, 2, whole(Handling::Dump)).filter(|_| next == args.len())
}
