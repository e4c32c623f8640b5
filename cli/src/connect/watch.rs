//! Follows a site for as long as the program runs. Each primary has a thread, so that one that hangs
//! holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, sleep};
use std::time::Duration;

use super::{Address, Node, Problem, Site};

const REDISCOVER_EVERY: Duration = Duration::from_secs(5);

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each new connection gets a clone of the first one.
pub trait Sampler: Clone + Send + Sync + 'static {
    type Snapshot: Send + Sync;

    /// `db` narrows it to one database.
    fn refresh(&mut self, node: &mut Node, db: Option<u64>) -> Result<Self::Snapshot, Problem>;

    /// The least time until the next refresh.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }
}

/// `None` until the node's first answer.
pub type News<S> = Option<Result<Arc<<S as Sampler>::Snapshot>, Problem>>;

pub struct Watch<S: Sampler> {
    pub site: Mutex<Site>,
    /// A node's thread ends when its entry is dropped.
    nodes: Mutex<BTreeMap<Address, Arc<Mutex<News<S>>>>>,
    interval: Duration,
    sampler: S,
}

impl<S: Sampler> Watch<S> {
    pub fn start(site: Site, interval: Duration, sampler: S) -> Arc<Self> {
        let watch = Arc::new(Self {
            site: Mutex::new(site),
            nodes: Mutex::default(),
            interval,
            sampler,
        });
        watch.follow_primaries();
        let shared = watch.clone();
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
        watch
    }

    fn follow_primaries(self: &Arc<Self>) {
        let primaries: Vec<_> = lock(&self.site).primaries().cloned().collect();
        let mut nodes = lock(&self.nodes);
        nodes.retain(|address, _| primaries.contains(address));
        for address in primaries {
            nodes.entry(address.clone()).or_insert_with(|| {
                let (watch, latest) = (self.clone(), Arc::default());
                let mailbox = Arc::downgrade(&latest);
                thread::spawn(move || watch.follow(&address, &mailbox));
                latest
            });
        }
    }

    fn follow(&self, address: &Address, mailbox: &Weak<Mutex<News<S>>>) {
        let post = |news| {
            mailbox
                .upgrade()
                .map(|latest| *lock(&latest) = Some(news))
                .is_some()
        };
        loop {
            let (site, mut sampler) = (lock(&self.site).clone(), self.sampler.clone());
            let outcome = site.open(address).and_then(|mut node| {
                while post(Ok(Arc::new(sampler.refresh(&mut node, site.dialer.db)?))) {
                    sleep(self.interval.max(sampler.rest()));
                }
                Ok(())
            });
            if !outcome.is_err_and(|problem| post(Err(problem))) {
                return;
            }
            sleep(self.interval);
        }
    }

    pub fn news(&self) -> Vec<(Address, News<S>)> {
        let nodes = lock(&self.nodes);
        nodes
            .iter()
            .map(|(address, latest)| (address.clone(), lock(latest).clone()))
            .collect()
    }
}
