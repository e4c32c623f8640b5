//! `safestream exporter`. A thread for each primary keeps its latest figures, and a scrape only prints them.

mod exposition;
mod figures;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Response, Server};

use crate::Outcome;
use crate::connect::{Address, Dialer, Site, Watch, lock};
use crate::output::note;
use crate::units::parse_interval;
use exposition::Page;
use figures::FigureSampler;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to serve /metrics, such as 127.0.0.1:9555. It has no login, and shows the names of streams
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// The time between refreshes
    #[arg(long, short, default_value = "5s", value_name = "DURATION", value_parser = parse_interval)]
    interval: Duration,
}

impl Arguments {
    pub fn run(self, dialer: &Dialer) -> Result<Outcome> {
        let listener = TcpListener::bind(&self.listen).with_context(|| {
            format!(
                "cannot listen on {:?}, which should be like 127.0.0.1:9555",
                self.listen
            )
        })?;
        let watch = Watch::start(
            Site::discover(dialer)?,
            self.interval,
            FigureSampler::default(),
        );
        note(format!("Serving http://{}/metrics", listener.local_addr()?));
        let server = Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
        let mut logged = BTreeMap::new();
        loop {
            let request = server
                .recv()
                .context("cannot accept connections any more")?;
            let response = match request.url().split('?').next() {
                Some("/metrics") => Response::from_string(scrape(&watch, &mut logged)),
                _ => Response::from_string("The figures are at /metrics.\n").with_status_code(404),
            };
            let kind =
                Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
            let response = kind.into_iter().fold(response, Response::with_header);
            // A scraper that reads slowly, or that has gone, holds up no other.
            thread::spawn(move || request.respond(response));
        }
    }
}

/// `logged` has the nodes that could not be asked at the last scrape, so that each cause is logged once.
fn scrape(watch: &Watch<FigureSampler>, logged: &mut BTreeMap<Address, String>) -> String {
    let (mut page, mut causes) = (Page::default(), BTreeMap::new());
    for (node, news) in watch.news() {
        page.add(&node.to_string(), "up", matches!(news, Some(Ok(_))).into());
        match news {
            Some(Ok(figures)) => figures.add_to(&mut page, &node.to_string()),
            Some(Err(problem)) => drop(causes.insert(node, problem.cause)),
            None => {}
        }
    }
    if let Some(gap) = lock(&watch.site).gap() {
        page.add("unserved-slots", "up", 0);
        causes.insert(gap.node, gap.cause);
    }
    for (node, cause) in causes
        .iter()
        .filter(|(node, cause)| logged.get(node) != Some(cause))
    {
        note(format!("UNAVAILABLE: {node}: {cause}"));
    }
    *logged = causes;
    page.text()
}
