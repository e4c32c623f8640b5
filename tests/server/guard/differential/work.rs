//! The generated commands, and who sends them.

use rand::Rng;
use rand::rngs::SmallRng;
use testkit::{Client, Command};

use crate::support::circumstances::{Setup, in_some_script};

/// In a cluster the last is in a slot of its own.
pub const KEYS: [&str; 4] = ["{k}0", "{k}1", "{k}2", "k3"];
pub const USERS: [&str; 5] = [
    "~* +@all",
    "~* +@all",
    "~* +@all -del -xpending",
    "~{k}0 ~{k}1 +@all",
    "~* +del +unlink +xgroup +xpending +multi +exec +discard +eval +select +client +hello",
];

/// A word in angle brackets is drawn anew each time. `big` is a dangerous stream.
const TEMPLATES: &[&str] = &[
    "DEL <key>",
    // Three of the larger shapes together could reach the threshold.
    "del <key> {k}missing <key>",
    "UNLINK <key> <key>",
    "DEL",
    "SET <key> text",
    "SET <key> text GET",
    "SETEX <key> 0 text",
    "MSET <key> 1 <key> 2",
    "EXPIRE <key> 0",
    "EXPIRE <key> 9999 XX",
    "DELEX <key>",
    "SADD <key> 1",
    "SUNIONSTORE <key> <key>",
    "ZUNIONSTORE <key> 1 <key>",
    "SORT <key> STORE <key>",
    "BITOP NOT <key> <key>",
    "COPY <key> <key> REPLACE",
    "XRANGE <key> - +",
    "XREVRANGE <key> + - COUNT <count>",
    "XREVRANGE <key> <id> - COUNT <count>",
    "XREVRANGE <key> - +",
    "XRANGE big - + COUNT <count>",
    "XREAD STREAMS <key> 0",
    "XREADGROUP GROUP <group> <consumer> STREAMS <key> >",
    "XAUTOCLAIM <key> <group> <consumer> 0 0 COUNT <count> JUSTID",
    "XTRIM <key> MAXLEN <count>",
    "XPENDING big g",
    "TTL big",
    "RPUSH <key> item",
    "RESTORE <key> 0 <stream> REPLACE",
    "RESTORE <key> 0 <stream> REPLACE",
    "RESTORE <key> 0 <stream>",
    "RESTORE <key> 0 damaged",
    "XADD <key> <id> n 1",
    "XGROUP CREATE <key> <group> 0 MKSTREAM",
    "XGROUP CREATE <key>",
    "XREADGROUP GROUP <group> <consumer> COUNT 2 STREAMS <key> >",
    "XREADGROUP COUNT 2 NOACK GROUP <group> <consumer> STREAMS <key> <key> > 0",
    "XACK <key> <group> <id>",
    "XCLAIM <key> <group> <consumer> 0 <id> JUSTID",
    "XINFO GROUPS <key>",
    "XLEN <key>",
    "XGROUP DESTROY <key> <group>",
    "XGROUP DESTROY <key> g",
    "XGROUP DESTROY <key> audit",
    "XGROUP DELCONSUMER <key> <group> <consumer>",
    "XGROUP DESTROY <key>",
    "XGROUP DESTROY big g extra",
    "XGROUP DESTROY big missing",
    "XGROUP DELCONSUMER big g",
    "XGROUP DELCONSUMER big g nobody",
    "XGROUP",
    "XPENDING <key> <group>",
    "XPENDING <key> <group> IDLE <idle> - + <count>",
    "XPENDING <key> <group> IDLE <idle> <id> + <count> <consumer>",
    "XPENDING <key> <group> IDLE",
    "XPENDING big g - + 100",
    "XPENDING big audit IDLE <idle> - + <count>",
    "RENAME <key> <key>",
    "RENAMENX <key> <key>",
    "RENAME <key>",
    "COPY <key> <key> DB <db>",
    "MOVE <key> <db>",
    "SELECT <db>",
    "SWAPDB 0 1",
    "EXISTS <key> big",
    "WATCH <key>",
    "MULTI",
    "EXEC",
    "EXEC",
    "DISCARD",
];

pub fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())]
}

/// What a server cannot take, with or without the module.
#[derive(Clone, Copy)]
pub struct Frailties {
    /// On Valkey 9 one such script breaks all later ones, and the module's calls may mend that.
    scripts_across_slots: bool,
    /// Before 7.0.4, `XAUTOCLAIM` overruns a buffer where it meets many deleted entries.
    autoclaim: bool,
}

impl Frailties {
    pub fn of(client: &mut Client, setup: Setup) -> Self {
        let info = client.info("server");
        let patch = info.text("redis_version").strip_prefix("7.0.");
        Self {
            scripts_across_slots: setup == Setup::Cluster && client.is_valkey(),
            autoclaim: matches!(patch, Some("0" | "1" | "2" | "3")),
        }
    }
}

/// With `key`, most of the command's keys are that one.
pub fn draw(
    random: &mut SmallRng,
    step: usize,
    payloads: &[Vec<u8>],
    key: Option<&str>,
    frailties: Frailties,
) -> Command {
    let template = match pick(random, TEMPLATES) {
        template if frailties.autoclaim && template.starts_with("XAUTOCLAIM") => "XLEN <key>",
        template => template,
    };
    let may_span_slots = template.matches("<key>").count() + template.matches(" big").count() > 1;

    let words = template.split(' ').map(|word| match word {
        "<key>" => match key.filter(|_| random.random_ratio(3, 4)) {
            Some(key) => key.into(),
            None => pick(random, &KEYS).into(),
        },
        "<group>" => pick(random, &["g", "g", "audit"]).into(),
        "<consumer>" => pick(random, &["alice", "bob", "carol"]).into(),
        "<idle>" => pick(random, &["0", "-1", "1800000", "9000000", "soon"]).into(),
        "<count>" => pick(random, &["0", "-1", "3", "1000", "many"]).into(),
        "<db>" => pick(random, &["0", "1"]).into(),
        "<id>" => format!("{}-0", pick(random, &[1, 5, step])).into(),
        "<stream>" => payloads[random.random_range(..payloads.len())].clone(),
        word => word.into(),
    });
    let command = Command(words.collect());
    match random.random_ratio(1, 6) && !(frailties.scripts_across_slots && may_span_slots) {
        true => in_some_script(command, random),
        false => command,
    }
}
