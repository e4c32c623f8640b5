//! A thread for each primary, so that one that hangs holds up neither the others nor the screen.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, sleep};
use std::time::Duration;

use super::rates::Rates;
use super::sampler::{Group, Sampler, Snapshot, StreamId};
use crate::connect::{Address, Problem, Site};

const REDISCOVER_EVERY: Duration = Duration::from_secs(5);

/// `None` until the node's first answer. Its thread ends when this is dropped.
type Latest = Mutex<Option<Result<Arc<Snapshot>, Problem>>>;

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Feed {
    pub site: Mutex<Site>,
    pub on_screen: Mutex<HashSet<StreamId>>,
    nodes: Mutex<BTreeMap<Address, Arc<Latest>>>,
    interval: Duration,
}

/// Every node's latest figures.
#[derive(Default)]
pub struct Picture {
    pub nodes: usize,
    pub problems: Vec<Problem>,
    pub caveats: Vec<String>,
    pub is_connecting: bool,
    snapshots: Vec<Arc<Snapshot>>,
}

impl Picture {
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.snapshots.iter().flat_map(|snapshot| &snapshot.groups)
    }

    /// The sum of the rates that are known. A stream's groups share its rate in.
    pub fn totals(&self) -> Rates {
        let sum = |rates: &mut dyn Iterator<Item = Option<f64>>| {
            rates.flatten().reduce(|sum, rate| sum + rate)
        };
        let of_groups = |rate: fn(&Rates) -> Option<f64>| {
            sum(&mut self.groups().map(|group| rate(&group.rates)))
        };
        let mut seen = HashSet::new();
        let streams = self
            .groups()
            .filter(|group| group.rates.added.is_some() && seen.insert(&group.id.stream));
        Rates {
            added: sum(&mut streams.map(|group| group.rates.added)),
            acknowledged: of_groups(|rates| rates.acknowledged),
            retried: of_groups(|rates| rates.retried),
            dead_lettered: of_groups(|rates| rates.dead_lettered),
        }
    }
}

impl Feed {
    pub fn start(site: Site, interval: Duration) -> Arc<Self> {
        let feed = Arc::new(Self {
            site: Mutex::new(site),
            on_screen: Mutex::default(),
            nodes: Mutex::default(),
            interval,
        });
        feed.follow_primaries();
        let shared = feed.clone();
        thread::spawn(move || {
            loop {
                sleep(REDISCOVER_EVERY);
                let known = lock(&shared.site).clone();
                // While nobody can tell about the members, the known ones speak for themselves.
                if let Ok(site) = known.rediscover() {
                    *lock(&shared.site) = site;
                    shared.follow_primaries();
                }
            }
        });
        feed
    }

    fn follow_primaries(self: &Arc<Self>) {
        let primaries: Vec<_> = lock(&self.site).primaries().cloned().collect();
        let mut nodes = lock(&self.nodes);
        nodes.retain(|address, _| primaries.contains(address));
        for address in primaries {
            nodes.entry(address.clone()).or_insert_with(|| {
                let (feed, latest) = (self.clone(), Arc::default());
                let mailbox = Arc::downgrade(&latest);
                thread::spawn(move || feed.watch(&address, &mailbox));
                latest
            });
        }
    }

    fn watch(&self, address: &Address, mailbox: &Weak<Latest>) {
        let post = |news| {
            mailbox
                .upgrade()
                .map(|latest| *lock(&latest) = Some(news))
                .is_some()
        };
        loop {
            let (site, mut sampler) = (lock(&self.site).clone(), Sampler::default());
            let outcome = site.open(address).and_then(|mut node| {
                loop {
                    let on_screen = lock(&self.on_screen).clone();
                    if !post(Ok(Arc::new(sampler.refresh(
                        &mut node,
                        site.dialer.db,
                        &on_screen,
                    )?))) {
                        return Ok(());
                    }
                    sleep(self.interval.max(sampler.rest));
                }
            });
            if !outcome.is_err_and(|problem| post(Err(problem))) {
                return;
            }
            sleep(self.interval);
        }
    }

    pub fn picture(&self) -> Picture {
        let mut picture = Picture::default();
        picture.problems.extend(lock(&self.site).gap());
        for (address, latest) in lock(&self.nodes).iter() {
            picture.nodes += 1;
            match lock(latest).clone() {
                Some(Ok(snapshot)) => {
                    picture.caveats.extend(
                        snapshot
                            .caveats
                            .iter()
                            .map(|caveat| format!("{address} {caveat}")),
                    );
                    picture.snapshots.push(snapshot);
                }
                Some(Err(problem)) => picture.problems.push(problem),
                None => {
                    picture.is_connecting = true;
                    picture
                        .caveats
                        .push(format!("{address} has not answered yet"));
                }
            }
        }
        picture
    }
}
