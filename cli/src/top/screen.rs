//! Drawing `top`.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, RenderDirection, Row, Sparkline, Table, TableState};

use super::feed::Picture;
use super::rates::{History, Rates};
use super::sampler::Group;
use super::view::View;
use crate::bytes::safe;
use crate::connect::lock;
use crate::output::NAME_BYTES;
use crate::units::{age, count, counted, rate};

const NOTICES_SHOWN: usize = 4;
const TREND_WIDTH: usize = 10;

pub struct Screen<'a> {
    pub picture: &'a Picture,
    pub rows: &'a [&'a Group],
    pub has_colour: bool,
}

/// The pending count's ups and downs, from its lowest to its highest.
fn trend(history: &History<u64>) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let latest = || {
        history
            .0
            .iter()
            .skip(history.0.len().saturating_sub(TREND_WIDTH))
    };
    let (low, high) = (latest().min().unwrap_or(&0), latest().max().unwrap_or(&0));
    // A change of a few entries stays small.
    let span = (high - low).max(BARS.len() as u64);
    latest()
        .map(|value| BARS[((value - low) as f64 / span as f64 * 7.0).round() as usize])
        .collect()
}

/// Breaks a line at the screen's edge. Breaking at spaces would lose those of a suggested command.
fn wrapped(line: &str, width: usize) -> Vec<String> {
    let letters: Vec<char> = safe(line).chars().collect();
    match letters.is_empty() {
        true => vec![String::new()],
        false => letters
            .chunks(width.max(1))
            .map(String::from_iter)
            .collect(),
    }
}

impl Screen<'_> {
    fn tint(&self, colour: Color) -> Style {
        match self.has_colour {
            true => Style::new().fg(colour),
            false => Style::new(),
        }
    }

    pub fn draw(&self, frame: &mut Frame, view: &mut View) {
        let heading = self.heading(view);
        let charts_height = if frame.area().height < 16 { 0 } else { 4 };
        let [top, charts, body, foot] = Layout::vertical([
            Length(heading.len() as u16),
            Length(charts_height),
            Fill(1),
            Length(1),
        ])
        .areas(frame.area());
        frame.render_widget(Paragraph::new(heading), top);
        let keys = match &view.detail {
            Some(detail) => {
                let group = self.picture.groups().find(|group| group.id == detail.id);
                self.draw_charts(
                    frame,
                    charts,
                    group.map_or(&History::default(), |group| &group.rate_history),
                );
                self.draw_detail(frame, body, view);
                "↑↓ scroll   r reload   Esc back   q quit".into()
            }
            None => {
                self.draw_charts(frame, charts, &view.totals);
                self.draw_table(frame, body, view);
                match view.is_typing {
                    true => format!("Find: {}▏   Enter keep   Esc clear", safe(&view.filter)),
                    false => format!(
                        "↑↓ move   Enter open   s sort: {}   / find {}   q quit",
                        view.order.label(),
                        safe(&view.filter)
                    ),
                }
            }
        };
        frame.render_widget(Line::styled(keys, Style::new().dim()), foot);
    }

    fn heading(&self, view: &View) -> Vec<Line<'static>> {
        let Picture {
            nodes,
            problems,
            caveats,
            ..
        } = self.picture;
        let title = match &view.detail {
            Some(detail) => {
                let (stream, group) = (&detail.id.stream, detail.id.group.cut(NAME_BYTES));
                format!(
                    "Group {group} of {}, in db {} of {}",
                    stream.key.cut(NAME_BYTES),
                    stream.db,
                    stream.node
                )
            }
            None => format!(
                "safestream: {} on {}, {} with findings, {} pending",
                counted(self.picture.groups().count() as u64, "group", "groups"),
                counted(*nodes as u64, "node", "nodes"),
                self.picture
                    .groups()
                    .filter(|group| group.findings.is_trouble())
                    .count(),
                count(
                    self.picture
                        .groups()
                        .filter_map(|group| group.pending)
                        .sum::<u64>()
                )
            ),
        };
        let problems = problems.iter().map(|problem| {
            (
                format!("UNAVAILABLE: {problem}"),
                self.tint(Color::Red).bold(),
            )
        });
        let mut notices: Vec<_> = problems
            .chain(
                caveats
                    .iter()
                    .map(|caveat| (caveat.clone(), self.tint(Color::Yellow))),
            )
            .collect();
        if notices.len() > NOTICES_SHOWN {
            notices[NOTICES_SHOWN - 1].0 =
                format!("and {} more like these", notices.len() - NOTICES_SHOWN + 1);
            notices.truncate(NOTICES_SHOWN);
        }
        let lines = [(title, Style::new().bold())].into_iter().chain(notices);
        lines
            .map(|(text, style)| Line::styled(safe(&text), style))
            .collect()
    }

    fn draw_charts(&self, frame: &mut Frame, area: Rect, history: &History<Rates>) {
        let charts = [
            ("in", Color::Cyan),
            ("acked", Color::Green),
            ("retried", Color::Yellow),
            ("dead", Color::Red),
        ];
        let areas: [Rect; 4] = Layout::horizontal([Fill(1); 4]).areas(area);
        for (index, ((name, colour), area)) in charts.into_iter().zip(areas).enumerate() {
            let newest_first = || history.0.iter().rev().map(|rates| rates.each()[index]);
            let title = format!(" {name} {}/s ", rate(newest_first().next().flatten()));
            let heights = newest_first()
                .take(area.width.into())
                .map(|rate| (rate.unwrap_or(0.0) * 100.0) as u64);
            let chart = Sparkline::default()
                .data(heights)
                .direction(RenderDirection::RightToLeft)
                .style(self.tint(colour));
            frame.render_widget(chart.block(Block::bordered().title(title)), area);
        }
    }

    fn draw_table(&self, frame: &mut Frame, area: Rect, view: &mut View) {
        let chosen = view.chosen_row(self.rows);
        view.page = usize::from(area.height.saturating_sub(1)).max(1);
        view.first_row = (view
            .first_row
            .min(self.rows.len().saturating_sub(view.page)))
        .clamp((chosen + 1).saturating_sub(view.page), chosen);
        let shown: Vec<_> = self
            .rows
            .iter()
            .skip(view.first_row)
            .take(view.page)
            .collect();
        let column = |title: &'static str, is_number, cell: &dyn Fn(&Group) -> String| Column {
            title,
            is_number,
            cells: shown.iter().map(|group| safe(&cell(group))).collect(),
        };
        let (is_roomy, is_wide) = (area.width >= 100, area.width >= 120);
        let columns: Vec<_> = [
            (is_wide && self.picture.nodes > 1)
                .then(|| column("NODE", false, &|group| group.id.stream.node.to_string())),
            self.rows
                .iter()
                .any(|group| group.id.stream.db > 0)
                .then(|| column("DB", true, &|group| group.id.stream.db.to_string())),
            Some(column("STREAM", false, &|group| {
                group.id.stream.key.cut(NAME_BYTES)
            })),
            Some(column("GROUP", false, &|group| {
                group.id.group.cut(NAME_BYTES)
            })),
            Some(column("IN/s", true, &|group| rate(group.rates.added))),
            Some(column("ACK/s", true, &|group| {
                rate(group.rates.acknowledged)
            })),
            is_roomy.then(|| column("RETRY/s", true, &|group| rate(group.rates.retried))),
            is_roomy.then(|| column("DEAD/s", true, &|group| rate(group.rates.dead_lettered))),
            Some(column("PENDING", true, &|group| count(group.pending))),
            (self.rows.iter().any(|group| group.held.is_some()))
                .then(|| column("HELD", true, &|group| count(group.held))),
            is_roomy.then(|| column("TREND", false, &|group| trend(&group.pending_history))),
            Some(column("UNREAD", true, &|group| count(group.undelivered))),
            Some(column("FINDINGS", false, &|group| group.findings.list())),
        ]
        .into_iter()
        .flatten()
        .collect();
        let widths = columns.iter().map(|column| match column.title {
            "FINDINGS" => Fill(1),
            "STREAM" => Length(column.width().min(area.width / 4)),
            "GROUP" => Length(column.width().min(area.width / 7)),
            _ => Length(column.width()),
        });
        let header = Row::new(columns.iter().map(|column| column.align(column.title)))
            .style(Style::new().bold());
        let rows = shown.iter().enumerate().map(|(index, group)| {
            let style = if group.findings.is_trouble() {
                self.tint(Color::Red)
            } else {
                Style::new()
            };
            Row::new(
                columns
                    .iter()
                    .map(|column| column.align(&column.cells[index])),
            )
            .style(style)
        });
        let table = Table::new(rows, widths)
            .header(header)
            .column_spacing(1 + u16::from(is_wide))
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(
            table,
            area,
            &mut TableState::new().with_selected(chosen - view.first_row),
        );
    }

    fn draw_detail(&self, frame: &mut Frame, area: Rect, view: &mut View) {
        let Some(detail) = &view.detail else { return };
        let mut lines = Vec::new();
        match &*lock(&detail.loaded) {
            None => lines.push(Line::from("Asking…")),
            Some(loaded) => {
                let seconds = loaded.at.elapsed().as_secs();
                let since = if seconds == 0 {
                    "now".into()
                } else {
                    format!("{} ago", age(seconds * 1000))
                };
                lines.push(Line::styled(format!("As of {since}"), Style::new().dim()));
                for section in &loaded.sections {
                    lines.push(Line::styled(
                        safe(&section.title),
                        self.tint(Color::Cyan).bold(),
                    ));
                    lines.extend(
                        section
                            .lines
                            .iter()
                            .flat_map(|line| wrapped(line, area.width.into()))
                            .map(Line::from),
                    );
                    lines.push(Line::default());
                }
            }
        }
        view.page = area.height.into();
        view.detail_scroll = view
            .detail_scroll
            .min(lines.len().saturating_sub(view.page));
        frame.render_widget(Paragraph::new(lines.split_off(view.detail_scroll)), area);
    }
}

struct Column {
    title: &'static str,
    is_number: bool,
    cells: Vec<String>,
}

impl Column {
    fn width(&self) -> u16 {
        let widest = self
            .cells
            .iter()
            .map(|cell| Line::from(cell.as_str()).width())
            .max();
        // A little room to spare keeps the columns from shifting with each refresh.
        let least = if self.title == "TREND" {
            TREND_WIDTH
        } else {
            self.title.len().max(5)
        };
        widest.unwrap_or(0).max(least) as u16
    }

    fn align<'a>(&self, text: &'a str) -> Line<'a> {
        match self.is_number {
            true => Line::from(text).right_aligned(),
            false => Line::from(text),
        }
    }
}
