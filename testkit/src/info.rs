//! What a server says about itself: `INFO`, its CPU time and what it can do.

use std::ops::Sub;
use std::time::Duration;

use crate::{Client, call};

/// The `name:value` lines of `INFO` or `CLUSTER INFO`.
#[derive(Debug)]
pub struct Info(pub String);

impl Info {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        let Some(value) = self.get(name) else {
            panic!("no field {name} in\n{}", self.0)
        };
        value
    }

    #[track_caller]
    pub fn int(&self, name: &str) -> i64 {
        self.text(name).parse().expect("an integer field")
    }

    /// One integer of a field like `cmdstat_del:calls=1,usec=2`.
    pub fn part(&self, name: &str, part: &str) -> Option<i64> {
        let mut parts = self.get(name)?.split(',');
        parts.find_map(|pair| pair.strip_prefix(part)?.strip_prefix('=')?.parse().ok())
    }
}

/// CPU time, user and system together. Subtract two readings for the cost of what lay between.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    pub all_threads: Duration,
    pub main_thread: Duration,
}

impl Sub for Cpu {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            all_threads: self.all_threads.saturating_sub(earlier.all_threads),
            main_thread: self.main_thread.saturating_sub(earlier.main_thread),
        }
    }
}

impl Client {
    /// One section of `INFO`, or `"everything"`.
    #[track_caller]
    pub fn info(&mut self, section: &str) -> Info {
        Info(call!(self, "INFO", section).text())
    }

    /// The CPU time that the server has used so far.
    pub fn cpu(&mut self) -> Cpu {
        let info = self.info("cpu");
        let seconds = |name: String| info.text(&name).parse::<f64>().expect("seconds");
        let used = |of: &str| {
            let (user, system) = (format!("used_cpu_user{of}"), format!("used_cpu_sys{of}"));
            Duration::from_secs_f64(seconds(user) + seconds(system))
        };
        Cpu {
            all_threads: used(""),
            main_thread: used("_main_thread"),
        }
    }

    /// Whether the server knows a command, such as `XNACK`.
    pub fn has_command(&mut self, name: &str) -> bool {
        !call!(self, "COMMAND", "INFO", name)[0].is_nil()
    }

    pub fn has_xnack(&mut self) -> bool {
        self.has_command("XNACK")
    }

    /// Whether modules can check ACLs. Settings, subcommands and `COMMAND DOCS` came with the same release.
    pub fn has_acl_checks(&mut self) -> bool {
        self.is_at_least(7, 0)
    }

    /// Whether modules can put commands in ACL categories.
    pub fn has_acl_categories(&mut self) -> bool {
        self.is_at_least(7, 2)
    }

    pub fn is_valkey(&mut self) -> bool {
        self.info("server").get("valkey_version").is_some()
    }

    /// Whether the module ever lets itself be unloaded here.
    pub fn can_unload(&mut self) -> bool {
        !self.is_valkey() && !self.is_at_least(8, 0)
    }

    /// Compares the Redis version, which Valkey gives as 7.2.
    pub fn is_at_least(&mut self, major: u32, minor: u32) -> bool {
        version_in(self.info("server").text("redis_version")) >= (major, minor)
    }
}

/// The major and minor numbers of text that starts like `7.0.15`.
pub(crate) fn version_in(text: &str) -> (u32, u32) {
    let mut numbers = text.split('.').map_while(|number| number.parse().ok());
    numbers
        .next()
        .zip(numbers.next())
        .expect("a version number")
}
