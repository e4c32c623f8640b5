//! Every setting with its default and bounds. Module arguments and `CONFIG SET` both come here.

use super::error::{Error, Result, refuse};
use super::text::{parse_number, shown};
use Domain::{Range, Words};
use safestream_common::{cost, freeing};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub enum Domain {
    Range(u64, u64),
    /// The value is an index into these words.
    Words(&'static [&'static str]),
}

pub struct Setting {
    pub name: &'static str,
    pub domain: Domain,
    default: u64,
    value: AtomicU64,
}

macro_rules! settings {
    ($($(#[$doc:meta])* $item:ident $name:literal = $default:expr, $domain:expr;)*) => {
        $($(#[$doc])* pub static $item: Setting = Setting {
            name: $name,
            domain: $domain,
            default: $default,
            value: AtomicU64::new($default),
        };)*
        pub static ALL: &[&Setting] = &[$(&$item),*];
    };
}

const DAY_MS: u64 = 86_400_000;

settings! {
    SLICE_US "slice-us" = 500, Range(50, 100_000);
    /// 0 follows the load.
    CPU_PERCENT "cpu-percent" = 0, Range(0, 100);
    GUARD "guard" = 3, Words(&["off", "warn", "refuse", "protect"]);
    GUARD_THRESHOLD "guard-threshold" = 20_000, Range(1, 1_000_000_000_000);
    MONITOR_INTERVAL_MS "monitor-interval-ms" = 10_000, Range(0, DAY_MS);
    METRICS_MAX_GROUPS "metrics-max-groups" = 1000, Range(1, 10_000);
    /// The most consumers that one step lists or frees. The server cannot do either in parts.
    MAX_CONSUMERS "max-consumers" = cost::MOST_CONSUMERS, Range(1, 1_000_000_000);
    MAX_JOBS "max-jobs" = 256, Range(1, 4096);
    MAX_WAITERS "max-waiters" = 1024, Range(1, 16_384);
    JOB_HISTORY "job-history" = 100, Range(1, 4096);
    MAX_REPLICA_LAG_BYTES "max-replica-lag-bytes" = 32 << 20, Range(0, 1 << 40);
    STALL_WARNING_MS "stall-warning-ms" = freeing::STALL_WARNING_MS, Range(1, 3_600_000);
    POLICY_DLQ_RATE "policy-dlq-rate" = 100, Range(1, 1_000_000);
    LOG_RETENTION_MS "log-retention-ms" = 7 * DAY_MS, Range(1, 3650 * DAY_MS);
    /// The most groups of one stream that are listed. The server cannot list them in parts.
    MAX_GROUPS "max-groups" = cost::MOST_GROUPS, Range(1, 1_000_000_000);
    /// A command that cannot be made quick runs if its estimated stall is shorter. No stall is as
    /// long as the default.
    GUARD_REFUSE_MS "guard-refuse-ms" = DAY_MS, Range(0, DAY_MS);
    /// The least that a trim must free for the finding `untrimmed`.
    UNTRIMMED_BYTES "untrimmed-bytes" = 32 << 20, Range(1 << 20, 1 << 50);
}

impl Setting {
    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    /// For values that are already checked against [`Setting::domain`].
    pub fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }

    pub fn text(&self) -> String {
        match self.domain {
            Words(words) => words[self.get() as usize].to_owned(),
            Range(..) => self.get().to_string(),
        }
    }

    fn parse(&self, text: &[u8]) -> Result<u64> {
        let (value, expected) = match self.domain {
            Range(min, max) => (
                parse_number(text).filter(|number| (min..=max).contains(number)),
                format!("an integer from {min} to {max}"),
            ),
            Words(words) => (
                (0..)
                    .zip(words)
                    .find(|(_, word)| text.eq_ignore_ascii_case(word.as_bytes()))
                    .map(|(index, _)| index),
                format!("one of {}", words.join(", ")),
            ),
        };
        value.ok_or_else(|| {
            let (name, given) = (self.name, shown(text));
            Error::new(format!("{name} must be {expected}, not {given}"))
        })
    }
}

/// Sets every setting from the `name value` pairs after `loadmodule`, or to its default.
pub fn load(arguments: &[&[u8]]) -> Result<()> {
    for setting in ALL {
        setting.set(setting.default);
    }
    let mut seen = Vec::new();
    for pair in arguments.chunks(2) {
        let named = |setting: &&&Setting| pair[0].eq_ignore_ascii_case(setting.name.as_bytes());
        let Some(setting) = ALL.iter().find(named) else {
            let known: Vec<_> = ALL.iter().map(|setting| setting.name).collect();
            refuse!(
                "unknown setting {}; there are: {}",
                shown(pair[0]),
                known.join(", ")
            );
        };
        let Some(text) = pair.get(1) else {
            refuse!("{} needs a value", setting.name);
        };
        if seen.contains(&setting.name) {
            refuse!("{} is given twice", setting.name);
        }
        seen.push(setting.name);
        setting.set(setting.parse(text)?);
    }
    Ok(())
}

/// `None` if the monitor is off.
pub fn monitor_interval() -> Option<Duration> {
    Some(Duration::from_millis(MONITOR_INTERVAL_MS.get())).filter(|interval| !interval.is_zero())
}

pub fn slice() -> Duration {
    Duration::from_micros(SLICE_US.get())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardMode {
    Off,
    Warn,
    Refuse,
    Protect,
}

impl GuardMode {
    /// Whether the guard does more than log.
    pub fn acts(self) -> bool {
        matches!(self, GuardMode::Refuse | GuardMode::Protect)
    }
}

pub fn guard_mode() -> GuardMode {
    match GUARD.get() {
        0 => GuardMode::Off,
        1 => GuardMode::Warn,
        2 => GuardMode::Refuse,
        _ => GuardMode::Protect,
    }
}
