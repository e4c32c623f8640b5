//! What is shown of an open group: its consumers, its diagnosis and its dead letters.

use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::sampler::GroupId;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Request, Site, lock};
use crate::dlq::Letter;
use crate::doctor;
use crate::native;
use crate::units::{age, count};

const CONSUMERS_SHOWN: u64 = 10;
const LETTERS_SHOWN: u64 = 10;
const LEAST_REST: Duration = Duration::from_secs(5);
/// These commands sample the pending list, so a load rests this many times as long as it took.
const REST_FACTOR: u32 = 400;

pub struct Section {
    pub title: String,
    pub lines: Vec<String>,
}

pub struct Loaded {
    pub at: Instant,
    pub sections: Vec<Section>,
}

pub struct Detail {
    pub id: GroupId,
    /// Empty until the first load has ended. The thread that fills it ends when this is dropped.
    pub loaded: Arc<Mutex<Option<Loaded>>>,
}

impl Detail {
    pub fn open(site: Site, id: GroupId, dlq: Option<Bytes>) -> Self {
        let detail = Self {
            id: id.clone(),
            loaded: Arc::default(),
        };
        let mailbox = Arc::downgrade(&detail.loaded);
        thread::spawn(move || {
            while mailbox.strong_count() > 0 {
                let node = site
                    .open(&id.stream.node)
                    .and_then(|mut node| node.select(id.stream.db).map(|()| node));
                let started = Instant::now();
                let sections = match node {
                    Ok(mut node) => load(&mut node, &id, dlq.as_ref()),
                    Err(problem) => vec![section("Unavailable", Err(problem))],
                };
                mailbox.upgrade().inspect(|loaded| {
                    *lock(loaded) = Some(Loaded {
                        at: Instant::now(),
                        sections,
                    })
                });
                sleep(LEAST_REST.max(started.elapsed() * REST_FACTOR));
            }
        });
        detail
    }
}

fn section(title: &str, lines: Result<Vec<String>, Problem>) -> Section {
    Section {
        title: title.into(),
        lines: lines.unwrap_or_else(|problem| vec![problem.to_string()]),
    }
}

fn load(node: &mut Node, id: &GroupId, dlq: Option<&Bytes>) -> Vec<Section> {
    let report = doctor::report(node, Some(&id.stream.key), Node::ask);
    let report = section(
        "Diagnosis",
        report.map(|text| text.lines().map(String::from).collect()),
    );
    let consumers = section("Consumers", consumers(node, id));
    if !node.has_module() {
        return vec![consumers, report];
    }
    let letters = match dlq {
        Some(queue) => section(
            &format!("Latest dead letters in {queue}"),
            letters(node, id, queue),
        ),
        None => section(
            "Dead letters",
            Ok(vec!["No queue is known for this group.".into()]),
        ),
    };
    vec![consumers, letters, report]
}

fn consumers(node: &mut Node, id: &GroupId) -> Result<Vec<String>, Problem> {
    let request = Request::new("STREAM.PENDINGSTATS").words([&id.stream.key, &id.group]);
    let reply = match node.has_module() {
        true => node.ask(&request.word("CONSUMERS").word(CONSUMERS_SHOWN))?,
        false => native::survey_group(node, &id.stream.key, &id.group)?.consumers_record(),
    };
    let stats = reply.record();
    let line = |[pending, stuck, deliveries, seen, name]: [String; 5]| {
        format!("{pending:>11} {stuck:>11} {deliveries:>10} {seen:>9}  {name}")
    };
    let rows = stats.get("consumers").records().map(|consumer| {
        let [pending, stuck, deliveries] =
            ["pending", "stuck", "max-deliveries"].map(|field| count(consumer.number(field)));
        line([
            pending,
            stuck,
            deliveries,
            age(consumer.number("idle-ms")),
            consumer.name("name").cut(200),
        ])
    });
    let total = stats.number("consumer-count").unwrap_or(0);
    let remark = stats.text("consumers-omitted").or_else(|| {
        (total > CONSUMERS_SHOWN).then(|| format!("These are the largest of {}.", count(total)))
    });
    let header = line(["PENDING", "STUCK", "DELIVERIES", "LAST SEEN", "NAME"].map(String::from));
    Ok(match total {
        0 => vec!["None.".into()],
        _ => [header].into_iter().chain(rows).chain(remark).collect(),
    })
}

fn letters(node: &mut Node, id: &GroupId, queue: &Bytes) -> Result<Vec<String>, Problem> {
    let request = Request::new("STREAM.DLQ LIST")
        .word(queue)
        .word("GROUP")
        .word(&id.group);
    let page = node.ask(&request.words(["REV", "COUNT"]).word(LETTERS_SHOWN))?;
    // Several streams may share a queue.
    let own = page
        .item(1)
        .items()
        .iter()
        .map(Letter::of)
        .filter(|letter| letter.source == id.stream.key);
    let lines: Vec<_> = own
        .map(|letter| {
            format!(
                "{}  {}  {}  {}",
                letter.id,
                letter.date(),
                letter.short_reason(),
                letter.glimpse()
            )
        })
        .collect();
    Ok(match (lines.is_empty(), page.item(0).text().as_deref()) {
        (true, Some("0-0")) => vec!["None.".into()],
        (true, _) => vec!["None among the newest; `safestream dlq list` looks further.".into()],
        (false, _) => lines,
    })
}
