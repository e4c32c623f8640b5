//! What the person has chosen to look at, and how keys change that.

use std::cmp::Reverse;

use ratatui::crossterm::event::KeyCode;

use super::detail::Detail;
use super::feed::{Feed, Picture};
use super::rates::{History, Rates};
use super::sampler::{Group, GroupId};
use crate::connect::lock;

#[derive(Clone, Copy, Default)]
pub enum Order {
    #[default]
    Worst,
    Pending,
    Added,
    Retried,
    DeadLettered,
    Name,
}

impl Order {
    fn next(self) -> Self {
        match self {
            Self::Worst => Self::Pending,
            Self::Pending => Self::Added,
            Self::Added => Self::Retried,
            Self::Retried => Self::DeadLettered,
            Self::DeadLettered => Self::Name,
            Self::Name => Self::Worst,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Worst => "worst",
            Self::Pending => "pending",
            Self::Added => "in",
            Self::Retried => "retried",
            Self::DeadLettered => "dead",
            Self::Name => "name",
        }
    }

    fn sort(self, groups: &mut [&Group]) {
        let falling = |rate: Option<f64>| Reverse(rate.map(|rate| (rate * 100.0) as u64));
        groups.sort_by_key(|group| (&group.id.stream.key, &group.id));
        match self {
            Self::Worst => groups.sort_by_key(|group| Reverse(group.severity())),
            Self::Pending => groups.sort_by_key(|group| Reverse(group.pending)),
            Self::Added => groups.sort_by_key(|group| falling(group.rates.added)),
            Self::Retried => groups.sort_by_key(|group| falling(group.rates.retried)),
            Self::DeadLettered => groups.sort_by_key(|group| falling(group.rates.dead_lettered)),
            Self::Name => {}
        }
    }
}

#[derive(Default)]
pub struct View {
    pub order: Order,
    pub filter: String,
    pub is_typing: bool,
    /// A group and not a row, because rows change places. `None` is the first row.
    chosen: Option<GroupId>,
    pub first_row: usize,
    /// The rows or lines that the screen last had room for.
    pub page: usize,
    pub detail: Option<Detail>,
    pub detail_scroll: usize,
    pub totals: History<Rates>,
}

impl View {
    pub fn rows<'a>(&self, picture: &'a Picture) -> Vec<&'a Group> {
        let is_wanted = |group: &&Group| {
            self.filter.is_empty()
                || [&group.id.stream.key, &group.id.group]
                    .iter()
                    .any(|name| name.as_prose().contains(&self.filter))
        };
        let mut rows: Vec<_> = picture.groups().filter(is_wanted).collect();
        self.order.sort(&mut rows);
        rows
    }

    pub fn chosen_row(&self, rows: &[&Group]) -> usize {
        rows.iter()
            .position(|group| Some(&group.id) == self.chosen.as_ref())
            .unwrap_or(0)
    }

    /// `rows` are those on the screen. False means quit.
    pub fn press(&mut self, key: KeyCode, rows: &[&Group], feed: &Feed) -> bool {
        let open = |group: &Group| {
            Detail::open(
                lock(&feed.watch.site).clone(),
                group.id.clone(),
                group.dlq.clone(),
            )
        };
        match (key, &self.detail) {
            (KeyCode::Char(letter), _) if self.is_typing => self.filter.push(letter),
            (KeyCode::Backspace, _) if self.is_typing => drop(self.filter.pop()),
            (KeyCode::Enter, _) if self.is_typing => self.is_typing = false,
            (KeyCode::Char('q'), _) => return false,
            (KeyCode::Esc | KeyCode::Left | KeyCode::Backspace, Some(_)) => self.detail = None,
            (KeyCode::Char('r'), Some(detail)) => {
                self.detail = rows
                    .iter()
                    .find(|group| group.id == detail.id)
                    .map(|group| open(group));
            }
            (_, Some(_)) => self.detail_scroll = self.moved(key, self.detail_scroll),
            (KeyCode::Esc, None) => (self.filter, self.is_typing) = (String::new(), false),
            (KeyCode::Char('/'), None) => self.is_typing = true,
            (KeyCode::Char('s'), None) => (self.order, self.chosen) = (self.order.next(), None),
            (KeyCode::Enter | KeyCode::Right, None) => {
                let group = rows.get(self.chosen_row(rows));
                self.chosen = group.map(|group| group.id.clone());
                (self.detail, self.detail_scroll) = (group.map(|group| open(group)), 0);
            }
            (_, None) => {
                let row = self.moved(key, self.chosen_row(rows));
                self.chosen = rows
                    .get(row)
                    .or(rows.last())
                    .filter(|_| row > 0)
                    .map(|group| group.id.clone());
            }
        }
        true
    }

    fn moved(&self, key: KeyCode, place: usize) -> usize {
        match key {
            KeyCode::Up | KeyCode::Char('k') => place.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => place.saturating_add(1),
            KeyCode::PageUp => place.saturating_sub(self.page),
            KeyCode::PageDown | KeyCode::Char(' ') => place.saturating_add(self.page),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => place,
        }
    }
}
