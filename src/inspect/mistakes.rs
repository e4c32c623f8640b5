//! Commands that succeeded but look mistyped. Programs may rely on them, so they are only reported.

use crate::base::counters;
use crate::base::text::shown;
use crate::catalog::NameHash;
use crate::host::access::{Need, Visibility};
use crate::host::{Caller, Db, Host, Level};
use crate::jobs::Record;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MOST_KEPT: usize = 32;
const SHOWN_FOR: Duration = Duration::from_secs(86_400);
/// The same mistake on the same key is logged again after this long.
const LOG_AGAIN: Duration = Duration::from_secs(600);
/// No two lines are closer than this once the list is full, as a program may repeat it on any number of keys.
const LOG_SPACING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Mistake {
    db: Db,
    key: NameHash,
    /// The command's, which also decide who may see it.
    needs: Vec<Need>,
    command: &'static str,
    pub text: String,
    pub times: u64,
    pub last: Instant,
    logged: Instant,
}

#[derive(Default)]
pub struct Mistakes {
    /// The latest first.
    kept: VecDeque<Mistake>,
    last_logged: Option<Instant>,
}

impl Mistakes {
    /// Keeps the warning of a job that a client has just started, if it has one.
    pub fn note_job(
        &mut self,
        host: &dyn Host,
        caller: &dyn Caller,
        command: &'static str,
        job: &Record,
    ) {
        if let Some(warning) = job.counts.warning.as_ref().filter(|_| !job.origin.dry_run) {
            self.note(
                host,
                command,
                &job.key,
                job.needs.clone(),
                warning,
                &caller.describe(),
            );
        }
    }

    /// `by` describes the client.
    pub fn note(
        &mut self,
        host: &dyn Host,
        command: &'static str,
        key: &[u8],
        needs: Vec<Need>,
        warning: &str,
        by: &str,
    ) {
        counters::LIKELY_MISTAKES.add(1);
        let (db, name, now) = (host.db(), NameHash::of(key), host.now());
        let text = format!(
            "{} on key {}, sent by {by}: {warning}",
            command.to_uppercase(),
            shown(key)
        );
        let place = self
            .kept
            .iter()
            .position(|kept| (kept.db, kept.command, &kept.needs) == (db, command, &needs));
        let earlier = place.and_then(|place| self.kept.remove(place));
        let (times, logged) =
            earlier.map_or((0, None), |earlier| (earlier.times, Some(earlier.logged)));
        let logged = logged.filter(|&at| now - at < LOG_AGAIN);
        let is_flood = self.kept.len() >= MOST_KEPT
            && self.last_logged.is_some_and(|at| now - at < LOG_SPACING);
        if logged.is_none() && !is_flood {
            host.log(
                Level::Warning,
                &format!("likely-mistake in db {db}: {text}"),
            );
            self.last_logged = Some(now);
        }
        self.kept.push_front(Mistake {
            db,
            key: name,
            needs,
            command,
            text,
            times: times + 1,
            last: now,
            logged: logged.unwrap_or(now),
        });
        self.kept.truncate(MOST_KEPT);
    }

    /// Those of the selected database that concern `key`, or any key.
    pub fn visible(
        &self,
        host: &dyn Host,
        key: Option<&[u8]>,
        visibility: &Visibility,
    ) -> Vec<Mistake> {
        let names = |kept: &Mistake, key| {
            kept.key == NameHash::of(key) || kept.needs.iter().any(|need| need.key() == Some(key))
        };
        let is_wanted = |kept: &&Mistake| {
            kept.db == host.db()
                && host.clock().since(kept.last) < SHOWN_FOR
                && key.is_none_or(|key| names(kept, key))
                && visibility.shows_all(host, &kept.needs)
        };
        self.kept.iter().filter(is_wanted).cloned().collect()
    }
}
