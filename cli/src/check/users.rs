//! The ACL users.

use std::collections::BTreeSet;

use safestream_common::stand_ins::{FOR_GUARD, TRIMS};

use super::Verdict;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Release, Reply, Request};

const USERS: &str = "users";
const DEFAULT_USER: &str = "default-user";
/// What the transactions of a queue hold. A rule such as `-@dangerous` takes none of these away.
const QUEUE_WRITES: [&str; 10] = [
    "XADD k * f v",
    "XCLAIM k g c 0 0",
    "XGROUP SETID k g 0",
    "XACK k g 0",
    "XDEL k 0",
    "XTRIM k MAXLEN 0",
    "UNLINK k",
    "RENAME k k",
    "HSET k f v",
    "ZREM k m",
];

pub fn check(node: &mut Node) -> Result<Vec<Verdict>, Problem> {
    let mut verdicts = Verdict::or_unknown(
        &[DEFAULT_USER],
        default_user(node).map(|verdict| vec![verdict]),
    )?;
    if node.has_module() {
        verdicts.extend(Verdict::or_unknown(&[USERS], stand_ins(node))?);
    }
    Ok(verdicts)
}

fn has_flag(user: Record, flag: &str) -> bool {
    user.texts("flags").iter().any(|given| given == flag)
}

/// These replay the AOF with the rights of the user `default`, and drop the transactions that it may not run.
fn replays_as_default(release: Release) -> bool {
    match release.is_valkey {
        true => release.version <= [9, 1, 0],
        false => ([7, 0, 0]..[8, 6, 0]).contains(&release.version),
    }
}

fn default_user(node: &mut Node) -> Result<Verdict, Problem> {
    if node
        .release
        .is_some_and(|release| !replays_as_default(release))
        || node.info("persistence", "aof_enabled")?.as_deref() == Some("0")
    {
        return Ok(Verdict::fine(DEFAULT_USER));
    }
    let reply = node.ask(&Request::new("ACL GETUSER default"))?;
    let user = reply.record();
    let mut is_free = user.text("keys").as_deref() == Some("~*");
    for write in QUEUE_WRITES {
        let verdict = node.ask(&Request::new("ACL DRYRUN default").words(write.split(' ')))?;
        is_free &= verdict.text().as_deref() == Some("OK");
    }
    if is_free {
        return Ok(Verdict::fine(DEFAULT_USER));
    }
    let mend = "ACL SETUSER default off ~* &* +@all";
    Ok(Verdict::fault(
        DEFAULT_USER,
        "At a restart, this release drops the transactions in the AOF that the user default may not run.",
        match has_flag(user, "on") {
            true => format!(
                "Give its clients and yourself users of your own, and only then send: {mend}"
            ),
            false => mend.into(),
        },
    ))
}

/// Whatever the key. The server names the command in its refusal only if that is what is lacking.
fn may_run(verdict: &Result<Reply, Problem>) -> bool {
    (verdict.as_ref().ok().and_then(Reply::text)).is_some_and(|text| !text.contains("to run the"))
}

/// The stand-ins of the commands that the user may run, and that it lacks.
fn lacking(node: &mut Node, user: &Bytes) -> Result<BTreeSet<&'static str>, Problem> {
    let probes = Vec::from_iter(FOR_GUARD.iter().chain(&TRIMS));
    let requests = probes.iter().flat_map(|(native, stand_in)| {
        let arguments = || native.split(' ').skip(1);
        let dry_run = || Request::new("ACL DRYRUN").word(user);
        [
            dry_run().words(native.split(' ')),
            dry_run().word(*stand_in).words(arguments()),
        ]
    });
    let verdicts = node.ask_all(&Vec::from_iter(requests))?;
    if let Some(Err(problem)) = verdicts.first() {
        return Err(problem.clone());
    }
    let pairs = probes.iter().zip(verdicts.chunks(2));
    let gaps = pairs.filter(|(_, pair)| may_run(&pair[0]) && pair[1].is_ok() && !may_run(&pair[1]));
    Ok(gaps.map(|((_, stand_in), _)| *stand_in).collect())
}

fn stand_ins(node: &mut Node) -> Result<Vec<Verdict>, Problem> {
    let can_tell = node.has_what_came_in(7, 0);
    let (names, mut faults) = (node.ask(&Request::new("ACL USERS"))?, Vec::new());
    for name in names.items().iter().filter_map(Reply::bytes) {
        let reply = node.ask(&Request::new("ACL GETUSER").word(name))?;
        let (user, mend) = (reply.record(), Request::new("ACL SETUSER").word(name));
        if !has_flag(user, "on") {
            continue;
        }
        if !can_tell {
            faults.extend((!has_flag(user, "allcommands") || !has_flag(user, "allkeys")).then(|| {
                let detail = format!("Redis 6.2 cannot check a restricted user for a module, so the commands of user {name} get past the guard.");
                Verdict::fault(USERS, detail, "Upgrade this server to Redis 7.0 or later")
            }));
            continue;
        }
        let lacking = lacking(node, name)?;
        if lacking.is_empty() {
            continue;
        }
        let commands = lacking
            .iter()
            .map(|stand_in| stand_in.trim_start_matches("stream.guard.").to_uppercase());
        let detail = format!(
            "These commands of user {name} get past the guard and the rules: {}.",
            Vec::from_iter(commands).join(", ")
        );
        let grants = Vec::from_iter(lacking.iter().map(|stand_in| format!("+{stand_in}")));
        // A stand-in checks the native right again, so a selector for every key gives nothing away.
        let fix = match user.get("selectors").items() {
            [] => mend.words(grants),
            _ => mend.word(format!("({} ~*)", grants.join(" "))),
        };
        faults.push(Verdict::fault(USERS, detail, fix.line()));
    }
    Ok(Verdict::fine_unless(USERS, faults))
}
