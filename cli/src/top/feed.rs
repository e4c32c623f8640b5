//! The latest figures of every primary, put together.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::rates::Rates;
use super::sampler::{Group, GroupSampler, Snapshot, StreamId};
use crate::connect::{Problem, Site, Watch, lock};

pub struct Feed {
    pub watch: Arc<Watch<GroupSampler>>,
    pub on_screen: Arc<Mutex<HashSet<StreamId>>>,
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
    pub fn start(site: Site, interval: Duration) -> Self {
        let sampler = GroupSampler::default();
        Self {
            on_screen: sampler.on_screen.clone(),
            watch: Watch::start(site, interval, sampler),
        }
    }

    pub fn picture(&self) -> Picture {
        let mut picture = Picture::default();
        picture.problems.extend(lock(&self.watch.site).gap());
        for (address, latest) in self.watch.news() {
            picture.nodes += 1;
            match latest {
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
