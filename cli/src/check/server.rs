//! The server's own settings.

use super::Verdict;
use crate::connect::{Node, Problem};

/// With what stalls the server while each is off.
const LAZY_SETTINGS: [(&str, &str); 6] = [
    ("lazyfree-lazy-eviction", "evicting a large stream"),
    ("lazyfree-lazy-expire", "the expiry of a large stream"),
    (
        "lazyfree-lazy-server-del",
        "overwriting a large stream past the guard",
    ),
    (
        "lazyfree-lazy-user-del",
        "deleting a large stream past the guard",
    ),
    ("lazyfree-lazy-user-flush", "a flush past the guard"),
    ("replica-lazy-flush", "a full resync as a replica"),
];

pub fn check(node: &mut Node) -> Result<Vec<Verdict>, Problem> {
    let mut verdicts = vec![persistence(node)?, eviction(node)?];
    verdicts.extend(lazy_settings(node)?);
    if node.has_module() {
        verdicts.extend(module_settings(node)?);
    }
    Ok(verdicts)
}

fn persistence(node: &mut Node) -> Result<Verdict, Problem> {
    const CHECK: &str = "persistence";
    Ok(match node.info("persistence", "aof_enabled")?.as_deref() {
        None => Verdict::unknown(CHECK, "It does not answer INFO."),
        Some("0") => Verdict::fault(
            CHECK,
            "The AOF is off, so a crash loses every message since the last snapshot.",
            "CONFIG SET appendonly yes",
        ),
        Some(_)
            if node
                .info("persistence", "aof_last_write_status")?
                .as_deref()
                == Some("err") =>
        {
            Verdict::fault(
                CHECK,
                "Writing the AOF fails, so the server refuses writes.",
                "Free space on the server's disk",
            )
        }
        Some(_) => Verdict::fine(CHECK),
    })
}

/// The `maxmemory-policy`, unless the server will not tell. With no limit, it is `noeviction` in effect.
pub fn eviction_policy(node: &mut Node) -> Result<Option<String>, Problem> {
    match node.info("memory", "maxmemory")?.as_deref() {
        Some("0") => Ok(Some("noeviction".into())),
        _ => node.info("memory", "maxmemory_policy"),
    }
}

fn eviction(node: &mut Node) -> Result<Verdict, Problem> {
    const CHECK: &str = "eviction";
    Ok(match eviction_policy(node)? {
        None => Verdict::unknown(CHECK, "It does not answer INFO."),
        Some(policy) if policy.starts_with("allkeys") => Verdict::fault(
            CHECK,
            format!("Under {policy}, a full server can evict a queue with all its messages."),
            format!(
                "CONFIG SET maxmemory-policy {}",
                policy.replace("allkeys", "volatile")
            ),
        ),
        Some(_) => Verdict::fine(CHECK),
    })
}

fn lazy_settings(node: &mut Node) -> Result<Vec<Verdict>, Problem> {
    const CHECK: &str = "lazyfree";
    let mut faults = Vec::new();
    for (name, cause) in LAZY_SETTINGS {
        match node.setting(name)?.as_deref() {
            None => {
                let names = LAZY_SETTINGS.map(|(name, _)| name).join(", ");
                return Ok(vec![Verdict::unknown(
                    CHECK,
                    format!("It does not answer CONFIG GET. These should be yes: {names}."),
                )]);
            }
            Some("yes") => {}
            Some(_) => faults.push((format!("CONFIG SET {name} yes"), cause)),
        }
    }
    let (fixes, causes): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
    Ok(vec![match fixes.is_empty() {
        true => Verdict::fine(CHECK),
        false => Verdict::fault(
            CHECK,
            format!("These would stall the server: {}.", causes.join(", ")),
            fixes.join("\n"),
        ),
    }])
}

fn module_settings(node: &mut Node) -> Result<Vec<Verdict>, Problem> {
    const CHECK: &str = "settings";
    let all: [(_, &[_], _, _); 2] = [
        (
            "guard",
            &["off", "warn"],
            "protect",
            "A DEL of a large stream stalls the server",
        ),
        (
            "monitor-interval-ms",
            &["0"],
            "10000",
            "There are no figures for alerts",
        ),
    ];
    let mut faults = Vec::new();
    for (name, harmful, usual, harm) in all {
        let Some(value) = node.info(
            "safestream",
            &format!("safestream_{}", name.replace('-', "_")),
        )?
        else {
            return Ok(vec![Verdict::unknown(CHECK, "It does not answer INFO.")]);
        };
        let fix = match node.has_what_came_in(7, 0) {
            true => format!("CONFIG SET safestream.{name} {usual}"),
            false => format!("Put this in the loadmodule line, and restart: {name} {usual}"),
        };
        faults.extend(
            harmful
                .contains(&value.as_str())
                .then(|| Verdict::fault(CHECK, format!("{harm}, because {name} is {value}."), fix)),
        );
    }
    Ok(Verdict::fine_unless(CHECK, faults))
}
