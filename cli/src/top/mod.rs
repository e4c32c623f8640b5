//! `safestream top`.

mod detail;
mod feed;
mod rates;
mod sampler;
mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use serde_json::json;

use crate::Outcome;
use crate::connect::{Dialer, Site, lock};
use crate::output::Output;
use crate::prompt::on_interrupt;
use crate::units::{parse_interval, unix_ms};
use feed::Feed;
use sampler::Group;
use screen::Screen;
use view::View;

const REDRAW_EVERY: Duration = Duration::from_millis(250);
/// With `--json`, this many of the worst groups count as on the screen.
const JSON_ROWS_KEPT_LIVE: usize = 50;

#[derive(clap::Args)]
pub struct Arguments {
    /// The time between refreshes
    #[arg(long, short, default_value = "2s", value_name = "DURATION", value_parser = parse_interval)]
    interval: Duration,
    /// With --json, which prints a line for each refresh: stop after this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

fn keep_live<'a>(feed: &Feed, groups: impl Iterator<Item = &'a &'a Group>) {
    *lock(&feed.on_screen) = groups.map(|group| group.id.stream.clone()).collect();
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        if !output.is_json && (self.count.is_some() || !io::stdout().is_terminal()) {
            bail!("top needs a terminal, or --json; --count goes with --json");
        }
        let feed = Feed::start(Site::discover(dialer)?, self.interval);
        if output.is_json {
            return self.print(&feed, output);
        }
        on_interrupt(ratatui::restore);
        let outcome =
            ratatui::try_init().and_then(|mut terminal| self.show(&mut terminal, &feed, output));
        ratatui::restore();
        Ok(outcome.map(|()| Outcome::Fine)?)
    }

    fn print(&self, feed: &Feed, output: Output) -> Result<Outcome> {
        while feed.picture().is_connecting {
            sleep(Duration::from_millis(20));
        }
        let (view, mut outcome) = (View::default(), Outcome::Fine);
        keep_live(
            feed,
            view.rows(&feed.picture()).iter().take(JSON_ROWS_KEPT_LIVE),
        );
        // A rate takes two readings. This puts each line midway between two of them.
        sleep(self.interval / 2);
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            sleep(self.interval);
            let picture = feed.picture();
            let rows = view.rows(&picture);
            keep_live(feed, rows.iter().take(JSON_ROWS_KEPT_LIVE));
            let unavailable: Vec<_> = (picture.problems.iter())
                .map(|problem| json!({"node": problem.node, "error": problem.cause}))
                .collect();
            outcome = if unavailable.is_empty() {
                Outcome::Fine
            } else {
                Outcome::Failed
            };
            output.json(&json!({
                "time-ms": unix_ms(SystemTime::now()), "rates": picture.totals(), "groups": rows,
                "unavailable": unavailable, "caveats": picture.caveats,
            }))?;
        }
        Ok(outcome)
    }

    fn show(&self, terminal: &mut DefaultTerminal, feed: &Feed, output: Output) -> io::Result<()> {
        let (mut view, mut next_total) = (View::default(), Instant::now() + self.interval * 3 / 2);
        loop {
            let picture = feed.picture();
            if Instant::now() >= next_total {
                view.totals.push(picture.totals());
                next_total = (next_total + self.interval).max(Instant::now());
            }
            let rows = view.rows(&picture);
            let screen = Screen {
                picture: &picture,
                rows: &rows,
                has_colour: output.has_colour,
            };
            terminal.draw(|frame| screen.draw(frame, &mut view))?;
            match &view.detail {
                Some(detail) => keep_live(feed, rows.iter().filter(|group| group.id == detail.id)),
                None => keep_live(feed, rows.iter().skip(view.first_row).take(view.page)),
            }
            if event::poll(REDRAW_EVERY)?
                && let Event::Key(key) = event::read()?
            {
                let is_ctrl_c =
                    key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
                if is_ctrl_c || !view.press(key.code, &rows, feed) {
                    return Ok(());
                }
            }
        }
    }
}
