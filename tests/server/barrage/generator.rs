//! Commands made from the module's own grammar, a share of them damaged, among native traffic.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use safestream::base::grammar::{Arg, Shape};
use safestream::commands;
use testkit::Command;

use crate::support::callers::in_script;
use crate::support::circumstances::in_some_script;

pub type Words = Vec<Vec<u8>>;

/// Native errors echo keys and groups, and the client reads errors as UTF-8.
pub const KEYS: [&[u8]; 5] = [b"a", b"b", b"{a}dlq", b"{x\0\r\n%s\xc3\xa9", b""];
const GROUPS: [&[u8]; 3] = [
    testkit::fixture::INCIDENT_GROUP.as_bytes(),
    b"g",
    b"\x7f\r\n",
];
const NAMES: [&[u8]; 4] = [b"c", b"d", b"", b"%n%s\xff"];
const NUMBERS: [&str; 9] = [
    "0",
    "0",
    "1",
    "1",
    "2",
    "3",
    "100",
    "5000",
    "9223372036854775807",
];
const IDS: [&str; 7] = [
    "0",
    "0-0",
    "1-1",
    "-",
    "+",
    "(5",
    "18446744073709551615-18446744073709551615",
];
const NONSENSE: [&[u8]; 8] = [
    b"-1",
    b"18446744073709551616",
    b"1e3",
    b"WAIT",
    b"DLQ",
    b"\0",
    b"safestream:job:{0}:x",
    b"*",
];

/// `K`, `G` and `C` stand for a key, a group and a consumer.
const NATIVE: [&str; 40] = [
    "XADD K * f v",
    "XADD K * f v f v",
    "XADD K MAXLEN 50 * dlq:source x",
    "XGROUP CREATE K G 0 MKSTREAM",
    "XGROUP CREATE K G $",
    "XREADGROUP GROUP G C COUNT 300 STREAMS K >",
    "XREADGROUP GROUP G C COUNT 2 STREAMS K >",
    "XREADGROUP GROUP G C BLOCK 1 STREAMS K K > >",
    "XREADGROUP GROUP G C COUNT 5 STREAMS K K 0 >",
    "XREADGROUP GROUP G C NOACK COUNT 1 STREAMS K >",
    "STREAM.POLICY SET K G RETRY 1 BACKLOG REPLAY DLQ K MAXDELIVERIES 3",
    "XPENDING K G IDLE 1 - + 10",
    "XPENDING K G IDLE 99999999999 - + 10 C",
    "XPENDING K G - + 9999",
    "XRANGE K - +",
    "XREAD STREAMS K K 0 0",
    "XAUTOCLAIM K G C 1 0 COUNT 9999",
    "PTTL K",
    "XGROUP SETID K G 0",
    "XGROUP DELCONSUMER K G C",
    "XGROUP DESTROY K G",
    "XTRIM K MAXLEN 5",
    "STREAM.TEMPLATE SET t * * RETRY 1 BACKLOG REPLAY DLQ :q MAXDELIVERIES 3 TRIM MAXLEN 5 REAP 1",
    "DEL K K",
    "UNLINK K",
    "RENAME K K",
    "MOVE K 1",
    "COPY K K DB 1 REPLACE",
    "PEXPIRE K 2",
    "SET K text",
    "SET K text NX",
    "MSET K 1 K 2",
    "SUNIONSTORE K K",
    "EXPIRE K 0",
    "PERSIST K",
    "SELECT 0",
    "SELECT 0",
    "SELECT 1",
    "SWAPDB 0 1",
    "FLUSHDB",
];
/// The natives from here on undo the state that makes commands interesting, so they are rare.
const FIRST_DESTRUCTIVE: usize = 18;

pub struct Generator {
    random: SmallRng,
    /// `RESTORE` payloads of streams too large for one slice.
    streams: Vec<Vec<u8>>,
    /// The first pending IDs of those streams.
    ids: Vec<String>,
    /// A server without them would echo the arguments in its error.
    has_read_only_scripts: bool,
}

impl Generator {
    pub fn new(
        seed: u64,
        streams: Vec<Vec<u8>>,
        ids: Vec<String>,
        has_read_only_scripts: bool,
    ) -> Self {
        Self {
            random: SmallRng::seed_from_u64(seed),
            streams,
            ids,
            has_read_only_scripts,
        }
    }

    /// One command, or a transaction around a few.
    pub fn next(&mut self) -> Vec<Words> {
        let plain = |line: &str| line.split(' ').map(Vec::from).collect();
        match self.random.random_range(0..10) {
            0 => vec![
                plain("MULTI"),
                self.command(),
                self.command(),
                plain("EXEC"),
            ],
            1 if self.has_read_only_scripts => {
                vec![in_some_script(Command(self.command()), &mut self.random).0]
            }
            1 => vec![in_script(Command(self.command())).0],
            _ => vec![self.command()],
        }
    }

    fn pick(&mut self, pool: &[impl AsRef<[u8]>]) -> Vec<u8> {
        pool.choose(&mut self.random)
            .expect("a pool")
            .as_ref()
            .to_vec()
    }

    fn command(&mut self) -> Words {
        match self.random.random_range(0..200) {
            0..4 => {
                let payload = self
                    .streams
                    .choose(&mut self.random)
                    .expect("a stream")
                    .clone();
                vec![
                    "RESTORE".into(),
                    self.pick(&KEYS),
                    "0".into(),
                    payload,
                    "REPLACE".into(),
                ]
            }
            4..8 => self.native(&NATIVE[FIRST_DESTRUCTIVE..]),
            8..70 => self.native(&NATIVE[..FIRST_DESTRUCTIVE]),
            _ => self.own(),
        }
    }

    fn native(&mut self, templates: &[&str]) -> Words {
        let template = templates.choose(&mut self.random).expect("a template");
        let fill = |word: &str| match word {
            "K" => self.pick(&KEYS),
            "G" => self.pick(&GROUPS),
            "C" => self.pick(&NAMES),
            _ => word.into(),
        };
        template.split(' ').map(fill).collect()
    }

    fn own(&mut self) -> Words {
        // Most stand-ins pass any words on, and a native error repeats them as they came, which the
        // tests' client cannot read.
        let all: Vec<_> = commands::all()
            .filter(|command| {
                let native = commands::native_name(command);
                native == command.name
                    || ["del", "unlink", "copy", "xreadgroup", "refuse"].contains(&native)
            })
            .collect();
        let command = all.choose(&mut self.random).expect("a command");
        // Deleting as often as anything else would leave little to work on.
        if command.name == "stream.fault"
            || (command.name == "stream.safedel" && self.random.random_bool(0.7))
        {
            return self.own();
        }
        let mut words: Words = command.name.split(' ').map(Vec::from).collect();
        command
            .args
            .iter()
            .for_each(|arg| self.write(arg, &mut words));
        while self.random.random_bool(0.15) && words.len() > 1 {
            let place = self.random.random_range(1..words.len());
            match self.random.random_range(0..4) {
                0 => drop(words.remove(place)),
                1 => words.truncate(place),
                2 => words.push(words[place].clone()),
                _ => words[place] = self.pick(&NONSENSE),
            }
        }
        // The server's own error for an unknown subcommand repeats it as it came.
        if command.name.contains(' ')
            && words
                .get(1)
                .is_some_and(|word| str::from_utf8(word).is_err())
        {
            return self.own();
        }
        words
    }

    fn write(&mut self, arg: &Arg, words: &mut Words) {
        if arg.optional && self.random.random_bool(0.6) {
            return;
        }
        words.extend(arg.token.map(Vec::from));
        let value = match (arg.shape, arg.name) {
            (Shape::Flag, _) => return,
            (Shape::Block(parts), _) => {
                return parts.iter().for_each(|part| self.write(part, words));
            }
            (Shape::OneOf(choices), _) => {
                let choice = choices.choose(&mut self.random).expect("a choice");
                return self.write(choice, words);
            }
            (Shape::Key(_), _) => self.pick(&KEYS),
            // A reader that waits for long would hold the barrage up.
            (Shape::Integer, _) if arg.token == Some("BLOCK") => "1".into(),
            (Shape::Integer, _) => self.pick(&NUMBERS),
            (_, "group") => self.pick(&GROUPS),
            (_, "id") if self.random.random_bool(0.5) => self.pick(&self.ids.clone()),
            (_, "id" | "cursor" | "start" | "end") => self.pick(&IDS),
            _ => self.pick(&NAMES),
        };
        words.push(value);
    }
}
