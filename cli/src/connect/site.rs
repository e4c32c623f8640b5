//! The servers behind the address that the user gave.

use std::{panic, thread};

use super::cluster::{self, Endpoint, Member};
use super::node::Mode;
use super::{Address, Dialer, Node, Problem, Record, Request};
use crate::bytes::Bytes;

#[derive(Clone)]
pub struct Site {
    pub dialer: Dialer,
    mode: Mode,
    members: Vec<Member>,
    /// The other addresses that can tell about the members.
    informants: Vec<Address>,
    /// Whether a Sentinel is replacing one of the primaries.
    is_failing_over: bool,
}

impl Site {
    pub fn discover(dialer: &Dialer) -> Result<Self, Problem> {
        Self::discover_at(dialer, &dialer.first)
    }

    /// For a program that outlives a failover, and perhaps the node that it was pointed at.
    pub fn rediscover(&self) -> Result<Self, Problem> {
        Self::discover(&self.dialer).or_else(|problem| {
            let mut others = self.informants.iter();
            others
                .find_map(|address| Self::discover_at(&self.dialer, address).ok())
                .ok_or(problem)
        })
    }

    fn discover_at(dialer: &Dialer, address: &Address) -> Result<Self, Problem> {
        let greet = |login| Node::greet(dialer, address, login);
        let as_sentinel = dialer
            .sentinel_login
            .is_given()
            .then(|| greet(&dialer.sentinel_login));
        let mut node = match as_sentinel {
            Some(Ok(node)) if node.mode == Mode::Sentinel => node,
            Some(Err(problem)) if !problem.is_refusal() => return Err(problem),
            _ => greet(&dialer.login)?,
        };
        let mut site = Self {
            dialer: dialer.clone(),
            mode: node.mode,
            members: Vec::new(),
            informants: Vec::new(),
            is_failing_over: false,
        };
        match node.mode {
            Mode::Sentinel => site.ask_sentinel(&mut node)?,
            _ if dialer.master.is_some() => {
                return Err(Problem::new(
                    address,
                    "is no Sentinel, so --master does not apply",
                ));
            }
            Mode::Standalone => site.add(address.clone(), true),
            Mode::Cluster => {
                let text = node
                    .ask(&Request::new("CLUSTER NODES"))?
                    .text()
                    .unwrap_or_default();
                // A user without the right to this gets addresses, which is the servers' default.
                let slots = node.ask(&Request::new("CLUSTER SLOTS"));
                let endpoint = slots.map_or(Endpoint::Ip, |slots| Endpoint::preferred_in(&slots));
                site.members = cluster::members(&text, address, endpoint);
                site.informants = site
                    .members
                    .iter()
                    .map(|member| member.address.clone())
                    .collect();
            }
        }
        site.members
            .sort_by(|one, other| one.address.cmp(&other.address));
        if site.primaries().next().is_none() {
            return Err(Problem::new(address, "knows of no primary"));
        }
        Ok(site)
    }

    fn add(&mut self, address: Address, is_primary: bool) {
        self.members.push(Member {
            address,
            is_primary,
            slots: Vec::new(),
        });
    }

    fn ask_sentinel(&mut self, sentinel: &mut Node) -> Result<(), Problem> {
        let address = |record: Record| {
            Some(Address::Tcp(
                record.text("ip")?,
                record.number("port")?.try_into().ok()?,
            ))
        };
        let primaries = sentinel.ask(&Request::new("SENTINEL MASTERS"))?;
        let names: Vec<_> = primaries
            .records()
            .filter_map(|primary| primary.text("name"))
            .collect();
        let wanted = self.dialer.master.clone();
        if let Some(wanted) = wanted.as_ref().filter(|wanted| !names.contains(wanted)) {
            let cause = format!(
                "watches no primary called {wanted}, only: {}",
                names.join(", ")
            );
            return Err(Problem::new(&sentinel.address, cause));
        }
        for (name, primary) in names.iter().zip(primaries.records()) {
            if wanted.as_ref().is_some_and(|wanted| wanted != name) {
                continue;
            }
            // During a failover, the list of primaries goes on naming the old one.
            let current =
                sentinel.ask(&Request::new("SENTINEL GET-MASTER-ADDR-BY-NAME").word(name))?;
            let port = current
                .item(1)
                .number()
                .and_then(|port| port.try_into().ok());
            let current = current
                .item(0)
                .text()
                .zip(port)
                .map(|(host, port)| Address::Tcp(host, port));
            self.is_failing_over |= primary
                .text("flags")
                .is_some_and(|flags| flags.contains("failover_in_progress"));
            current
                .iter()
                .for_each(|found| self.add(found.clone(), true));
            let replicas = sentinel.ask(&Request::new("SENTINEL REPLICAS").word(name))?;
            replicas
                .records()
                .filter_map(address)
                .filter(|found| Some(found) != current.as_ref())
                .for_each(|found| self.add(found, false));
            let others = sentinel.ask(&Request::new("SENTINEL SENTINELS").word(name))?;
            self.informants.extend(others.records().filter_map(address));
        }
        Ok(())
    }

    /// The nodes that hold the data. A replica that the user named by itself counts as one.
    pub fn primaries(&self) -> impl Iterator<Item = &Address> {
        let primaries = self.members.iter().filter(|member| member.is_primary);
        primaries.map(|member| &member.address)
    }

    /// What is written to a primary that is being replaced is lost. So a command that writes calls this
    /// before and after.
    pub fn require_same_primaries(&self) -> Result<(), Problem> {
        if self.mode != Mode::Sentinel {
            return Ok(());
        }
        let now = Self::discover(&self.dialer)?;
        match !now.is_failing_over && now.primaries().eq(self.primaries()) {
            true => Ok(()),
            false => Err(Problem::new(
                &self.dialer.first,
                "is in the middle of a failover; try again after it",
            )),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.mode == Mode::Cluster
    }

    /// With the user's database selected.
    pub fn open(&self, primary: &Address) -> Result<Node, Problem> {
        let mut node = Node::open(&self.dialer, primary)?;
        if node.is_replica && self.mode != Mode::Standalone {
            return Err(Problem::new(
                primary,
                "has become a replica; try again after the failover",
            ));
        }
        node.select(self.dialer.db.unwrap_or(0))?;
        Ok(node)
    }

    pub fn owner_of(&self, key: &Bytes) -> Result<&Address, Problem> {
        let slot = cluster::slot_of(&key.0);
        let serves = |member: &&Member| match self.mode {
            Mode::Cluster => member.slots.iter().any(|range| range.contains(&slot)),
            _ => member.is_primary,
        };
        let cause = match self.members.iter().filter(serves).collect::<Vec<_>>()[..] {
            [owner] => return Ok(&owner.address),
            [] => format!("knows no node that serves slot {slot}"),
            _ => "watches several primaries; choose one with --master".into(),
        };
        Err(Problem::new(&self.dialer.first, cause))
    }

    pub fn node_for(&self, key: &Bytes) -> Result<Node, Problem> {
        if self.is_failing_over {
            self.require_same_primaries()?;
        }
        self.open(self.owner_of(key)?)
    }

    /// Asks every primary at once, so that dead ones cost one timeout together.
    pub fn ask_each<T: Send>(
        &self,
        ask: impl Fn(Node) -> Result<T, Problem> + Sync,
    ) -> Vec<Result<T, Problem>> {
        at_once(self.primaries(), |address| ask(self.open(address)?))
    }

    /// Slots with no owner, whose keys no listing would show.
    pub fn gap(&self) -> Option<Problem> {
        let served: usize = self
            .members
            .iter()
            .flat_map(|member| &member.slots)
            .map(ExactSizeIterator::len)
            .sum();
        let missing = usize::from(cluster::SLOTS).saturating_sub(served);
        (self.mode == Mode::Cluster && missing > 0).then(|| {
            Problem::new(
                &self.dialer.first,
                format!("knows no node for {missing} of the cluster's slots"),
            )
        })
    }

    /// The nodes that hold no data of their own, and could not take over.
    pub fn unfit_standbys(&self, needs_module: bool) -> Vec<Problem> {
        let standbys = self.members.iter().filter(|member| !member.is_primary);
        let problems = at_once(standbys, |member| {
            match Node::open(&self.dialer, &member.address) {
                Ok(node) if needs_module && !node.has_module() => Some(node.lacks_module()),
                node => node.err(),
            }
        });
        problems.into_iter().flatten().collect()
    }

    /// Standbys too, and whatever their module.
    pub fn ask_every_member<T: Send>(
        &self,
        ask: impl Fn(Node) -> Result<T, Problem> + Sync,
    ) -> Vec<Result<T, Problem>> {
        at_once(self.members.iter(), |member| {
            ask(Node::open_any(&self.dialer, &member.address)?)
        })
    }
}

fn at_once<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
            .collect()
    })
}
