//! One group with its state and its background work, on a fake host.

use super::*;
use crate::catalog::Catalog;
use crate::rules::limits::Limits;
use crate::rules::{Policy, Rules, Source};
use crate::stored::Fields;

pub struct Server {
    pub host: FakeHost,
    pub group_states: Rc<GroupStates>,
    pub deliveries: Deliveries,
    pub rules: DeliveryRules,
}

impl Server {
    pub fn new(rules: DeliveryRules, is_takeover: bool) -> Self {
        let host = FakeHost::default();
        host.streams
            .borrow_mut()
            .extend([b"s".to_vec(), b"dlq".to_vec()].map(|key| (key, Default::default())));

        let policy = Policy {
            target: Stream::new(&host, b"s").group(b"g").into(),
            rules: Rules {
                delivery: rules.clone(),
                ..Rules::default()
            },
            source: Source::Own,
        };
        stored::replace(&host, &policy.state_key(), policy.stored_form().to_fields()).unwrap();
        let group_states = Rc::new(GroupStates::new(&host, &Catalog::new(&host), true));
        let server = Self {
            deliveries: Deliveries::new(group_states.clone(), Box::new(|_| None)),
            host,
            group_states,
            rules,
        };
        server.group_states.apply(
            0,
            &server.group().into(),
            &server.rules,
            is_takeover.then(|| server.host.now()),
        );
        server
    }

    pub fn group(&self) -> Group<'_> {
        Stream::new(&self.host, b"s").group(b"g")
    }

    pub fn add(&self, entries: usize) {
        (0..entries).for_each(|_| {
            _ = self
                .group()
                .stream
                .append([&b"f"[..], b"v"].into_iter())
                .unwrap()
        });
    }

    /// Gives the background work every turn that it asks for.
    pub fn pass(&mut self, ms: u64) {
        let end = self.host.now() + Duration::from_millis(ms);
        while let Some(due) = self.deliveries.due().filter(|&due| due <= end) {
            self.host
                .clock
                .advance(due.saturating_duration_since(self.host.now()));
            let deadline = Deadline::after(self.host.clock, Duration::from_millis(1));
            self.deliveries
                .work(&self.host, &mut Gate::default(), deadline);
        }
        self.host.clock.advance(end - self.host.now());
    }

    /// The IDs with their attempts.
    pub fn read(&self, worker: &[u8], count: u64) -> Vec<(Id, u64)> {
        self.read_with(
            worker,
            ReadOptions {
                count: Some(count),
                ..ReadOptions::default()
            },
        )
    }

    pub fn read_with(&self, worker: &[u8], options: ReadOptions) -> Vec<(Id, u64)> {
        let read = Read::receive(KEY, b"g", worker, None, options);
        match serve(&self.host, None, &self.group_states, &read).unwrap() {
            Some(Answer::Now(entries)) => attempts(&entries),
            _ => Vec::new(),
        }
    }

    pub fn acknowledge(&self, id: Id) {
        let args: &[&[u8]] = &[b"s", b"g", &id.text()];
        self.group_states.observe(
            &Request::Acknowledge { deletes: false },
            &(&b"XACK"[..], args),
            false,
        );
        self.host.write(c"XACK", args).unwrap();
    }

    pub fn is_pending(&self, id: Id) -> bool {
        self.host.streams.borrow()[&b"s"[..]]
            .pending
            .contains_key(&id)
    }
}

pub fn attempts(reply: &Value) -> Vec<(Id, u64)> {
    let Value::Array(entries) = reply else {
        panic!("{reply:?}")
    };
    let attempt = |entry: &Value| match entry {
        Value::Array(parts) if let [Value::Id(id), _, Value::Integer(count)] = &parts[..] => {
            (*id, *count as u64)
        }
        _ => panic!("{entry:?}"),
    };
    entries.iter().map(attempt).collect()
}

pub fn rules(
    backoff: Option<Backoff>,
    max_deliveries: Option<u64>,
    max_pending: Option<u64>,
) -> DeliveryRules {
    let rule = |max_deliveries| DeadLetterRule {
        queue: b"dlq".to_vec(),
        max_deliveries,
        idle_ms: None,
        orphans: false,
        rate: Some(1_000_000),
    };
    let mut stored = Fields::default();
    stored.put_number("max-pending", max_pending);
    DeliveryRules {
        retry: Some(Retry {
            lease_ms: LEASE_MS,
            backoff,
            backlog_until_ms: None,
        }),
        dead_letters: max_deliveries.map(rule),
        limits: Limits::load(&stored).unwrap(),
        ..DeliveryRules::default()
    }
}
