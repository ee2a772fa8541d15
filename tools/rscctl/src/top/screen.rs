//! The live view: what is selected, what keys do, and the drawing.
//!
//! A selection stays with its row, not with its position, while the order changes around it.

use std::time::Duration;

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Block, Borders, Paragraph, Table, Wrap};
use tokio::time::Instant;

use super::page::{Page, Row, Section, TREND, View};
use super::rank::Severity;
use crate::limits::TOP_OVERDUE;
use crate::terminal::{one_line, or_dash};

const KEYS: &str = "↑↓ select   Enter open   Esc back   Tab other table   q quit";
/// The columns between two cells.
const GAP: u16 = 2;
/// A long name is cut rather than pushing the figures off the screen, but not below this.
const NAME_COLUMNS: u16 = 12;
const NOTE_LINES: usize = 5;

pub(super) enum Request {
    Refresh,
    Quit,
}

#[derive(Default)]
struct Cursor {
    /// Until a key moves it, it is on whichever row is worst.
    name: Option<String>,
    /// The first visible row.
    top: usize,
}

impl Cursor {
    fn index(&self, rows: &[Row]) -> usize {
        self.name.as_ref().and_then(|name| rows.iter().position(|row| row.cells[0] == *name)).unwrap_or(0)
    }
}

/// A view, with the focused table and the cursor in each table.
struct Navigation {
    view: View,
    focus: usize,
    cursors: [Cursor; 2],
}

impl Navigation {
    fn of(view: View) -> Self {
        Self { view, focus: 1, cursors: Default::default() }
    }
}

pub(super) struct Screen {
    navigation: Navigation,
    /// The views that Esc returns to: at most all streams, and then one stream.
    before: Vec<Navigation>,
    /// `None` after a change of view, until its data arrives.
    page: Option<Page>,
    leader: Option<u64>,
    updated_at: Instant,
    interval: Duration,
    failure: Option<String>,
    visible_rows: usize,
}

impl Screen {
    pub(super) fn new(view: View, (page, leader): (Page, Option<u64>), interval: Duration) -> Self {
        let before = if view == View::All { Vec::new() } else { vec![Navigation::of(View::All)] };
        let (navigation, updated_at) = (Navigation::of(view), Instant::now());
        Self {
            navigation,
            before,
            page: Some(page),
            leader,
            updated_at,
            interval,
            failure: None,
            visible_rows: 1,
        }
    }

    pub(super) fn view(&self) -> &View {
        &self.navigation.view
    }

    pub(super) fn update(&mut self, result: rsc::Result<(Page, Option<u64>)>) {
        match result {
            Ok((page, leader)) => {
                (self.page, self.leader, self.updated_at, self.failure) =
                    (Some(page), leader, Instant::now(), None);
            }
            Err(error) => self.failure = Some(one_line(&error.to_string())),
        }
    }

    fn selected(&self) -> Option<&Row> {
        let rows = &self.page.as_ref()?.sections[self.navigation.focus].rows;
        rows.get(self.navigation.cursors[self.navigation.focus].index(rows))
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Request> {
        let page = self.visible_rows as isize;
        match key.code {
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Request::Quit);
            }
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('l') => {
                let view = self.selected()?.opens.clone().filter(|view| view != self.view())?;
                self.step(0);
                self.before.push(std::mem::replace(&mut self.navigation, Navigation::of(view)));
                return Some(self.moved());
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h') => {
                self.navigation = self.before.pop()?;
                return Some(self.moved());
            }
            KeyCode::Tab | KeyCode::BackTab => self.navigation.focus = 1 - self.navigation.focus,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-page),
            KeyCode::PageDown => self.step(page),
            KeyCode::Home | KeyCode::Char('g') => self.navigation.cursors[self.navigation.focus].name = None,
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            _ => {}
        }
        None
    }

    fn moved(&mut self) -> Request {
        (self.page, self.failure) = (None, None);
        Request::Refresh
    }

    fn step(&mut self, by: isize) {
        let Some(page) = &self.page else { return };
        let (rows, cursor) =
            (&page.sections[self.navigation.focus].rows, &mut self.navigation.cursors[self.navigation.focus]);
        let row = rows.get(cursor.index(rows).saturating_add_signed(by)).or(rows.last());
        cursor.name = row.map(|row| row.cells[0].clone());
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>, now: Instant) {
        let (area, one) = (frame.area(), Constraint::Length(1));
        let notes = Vec::from_iter(
            self.selected()
                .iter()
                .flat_map(|row| row.notes.iter().chain(&row.remarks))
                .cloned()
                .map(Line::from),
        );
        // The rule above them, and for each a line more than it fills, since lines break between words.
        let lines =
            1 + notes.iter().map(|note| note.width() / usize::from(area.width.max(1)) + 2).sum::<usize>();
        let lines = Constraint::Length(lines.max(NOTE_LINES).min(usize::from(area.height) / 3) as u16);
        let [heading, tables, below, keys] =
            Layout::vertical([one, Constraint::Fill(1), lines, one]).areas(area);
        frame.render_widget(Paragraph::new(notes).wrap(Wrap { trim: true }).block(rule()), below);

        let view = match self.view() {
            View::All => "rscctl top".into(),
            View::Stream(stream) => stream.to_string(),
            View::Group(stream, group) => format!("{stream}/{group}"),
        };
        let summary = self.page.as_ref().map_or("loading", |page| &page.summary);
        frame.render_widget(Line::from_iter([view.bold(), "  ".into(), summary.into()]), heading);

        let age = now.saturating_duration_since(self.updated_at);
        let stale = self.failure.is_some() || age > self.interval + TOP_OVERDUE;
        if stale {
            let cause = self.failure.as_deref().unwrap_or("waiting for the coordinators");
            frame.render_widget(format!("No figures for {}s: {cause}", age.as_secs()).red().bold(), keys);
        } else {
            frame.render_widget(format!("{KEYS}   leader {}", or_dash(self.leader)).dim(), keys);
        }

        let Some(page) = &self.page else { return };
        // A title, a header, the rows and a blank line.
        let upper = (page.sections[0].rows.len() + 3).min(usize::from(tables.height) * 2 / 5) as u16;
        let areas: [Rect; 2] =
            Layout::vertical([Constraint::Length(upper), Constraint::Fill(1)]).areas(tables);
        for (index, (section, area)) in page.sections.iter().zip(areas).enumerate() {
            let focused = index == self.navigation.focus;
            let visible_rows = usize::from(area.height.saturating_sub(2)).max(1);
            let cursor = &mut self.navigation.cursors[index];
            let selected = cursor.index(&section.rows);
            cursor.top = cursor
                .top
                .min(section.rows.len().saturating_sub(visible_rows))
                .clamp((selected + 1).saturating_sub(visible_rows), selected);
            let table = table(
                section,
                cursor.top..cursor.top + visible_rows,
                focused.then_some(selected),
                area.width,
            );
            frame.render_widget(if stale { table.dim() } else { table }, area);
            if focused {
                self.visible_rows = visible_rows;
            }
        }
    }
}

/// Builds only the rows in `range`, so that a key costs the same with any number of groups.
fn table(section: &Section, range: std::ops::Range<usize>, selected: Option<usize>, width: u16) -> Table<'_> {
    let Section { title, header, rows } = section;
    let shown = &rows[range.start..range.end.min(rows.len())];
    let widths = widths(header, shown, width);
    let visible = || (0..header.len()).filter(|&column| widths[column] > 0);
    let line = |column: usize, text| {
        let is_text = is_name(header, column) || column == header.len() - 1;
        if is_text { fitted(text, widths[column]) } else { Line::raw(text).right_aligned() }
    };
    let body = shown.iter().zip(range.clone()).map(|(row, index)| {
        let style = match row.severity {
            Severity::Fault => Style::new().red().bold(),
            Severity::Unread => Style::new().red(),
            Severity::Waiting => Style::new().yellow(),
            Severity::None => Style::new(),
        };
        let cells = visible().map(|column| line(column, row.cells[column].as_str()));
        widgets::Row::new(cells).style(if selected == Some(index) { style.reversed() } else { style })
    });
    let title = match (shown.len(), rows.len()) {
        (_, 0) => format!("{title}: none "),
        (shown, all) if shown == all => format!("{title} "),
        (shown, all) => format!("{title} {}-{} of {all} ", range.start + 1, range.start + shown),
    };
    let title = if selected.is_some() { title.not_dim().bold() } else { Span::raw(title) };
    Table::new(body, visible().map(|column| widths[column]))
        .header(widgets::Row::new(visible().map(|column| line(column, header[column]))).dim())
        .column_spacing(GAP)
        .block(rule().title(title))
}

fn rule() -> Block<'static> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim())
}

/// Marks a text that is cut short, so that it cannot pass for another name.
fn fitted(text: &str, width: u16) -> Line<'_> {
    let (whole, mut left) = (Line::raw(text), usize::from(width));
    if whole.width() <= left {
        return whole;
    }
    let start = whole.styled_graphemes(Style::new()).map(|it| it.symbol).take_while(|symbol| {
        left = left.saturating_sub(Span::raw(*symbol).width());
        left > 0
    });
    Line::raw(start.chain(["…"]).collect::<String>())
}

fn is_name(header: &[&str], column: usize) -> bool {
    column == 0 || header[column] == "OWNER"
}

/// Each column's width, and 0 for one that is left out. The trend gives way first, then the names.
fn widths(header: &[&str], rows: &[Row], room: u16) -> Vec<u16> {
    let width = |column: usize| {
        let cells = rows.iter().map(|row| Span::raw(&row.cells[column]).width());
        cells.fold(header[column].len(), usize::max).min(room.into()) as u16
    };
    let mut widths = Vec::from_iter((0..header.len()).map(width));
    let excess = |widths: &[u16]| {
        let needed = widths
            .iter()
            .filter(|&&width| width > 0)
            .fold(0, |sum: u16, width| sum.saturating_add(width + GAP));
        needed.saturating_sub(GAP).saturating_sub(room)
    };
    if let Some(trend) = header.iter().position(|name| *name == TREND).filter(|_| excess(&widths) > 0) {
        widths[trend] = 0;
    }
    for column in (0..header.len()).filter(|&column| is_name(header, column)) {
        widths[column] = widths[column].saturating_sub(excess(&widths)).max(NAME_COLUMNS.min(widths[column]));
    }
    let last = header.len() - 1;
    widths[last] = widths[last].saturating_sub(excess(&widths));
    widths
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn page(groups: impl IntoIterator<Item = usize>) -> (Page, Option<u64>) {
        let row = |number| Row {
            cells: vec![
                format!("g{number}-{}", "x".repeat(200)),
                "▁█".into(),
                "7".into(),
                "stuck record".into(),
            ],
            severity: Severity::Fault,
            notes: vec![format!("about g{number}")],
            remarks: Vec::new(),
            opens: None,
        };
        let section = |rows| Section { title: "Groups", header: &["GROUP", TREND, "LAG", "STATUS"], rows };
        let sections = [section(Vec::new()), section(groups.into_iter().map(row).collect())];
        (Page { summary: String::new(), sections }, Some(1))
    }

    fn shown(screen: &mut Screen, width: u16, height: u16, later: Duration) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let now = screen.updated_at + later;
        terminal.draw(|frame| screen.draw(frame, now)).unwrap();
        // The test backend cannot print a screen with no columns.
        if width == 0 { String::new() } else { terminal.backend().to_string() }
    }

    #[test]
    fn the_selection_follows_its_row_and_stays_in_sight_at_any_size() {
        let mut screen = Screen::new(View::All, page(0..1000), Duration::from_secs(2));
        screen.press(KeyCode::Down.into());
        screen.update(Ok(page((0..1000).rev())));
        let text = shown(&mut screen, 80, 24, Duration::ZERO);
        assert!(
            ["\"g1-xx", "about g1 ", "x…    7  stuck record", "-999 of 1000"]
                .iter()
                .all(|part| text.contains(part)),
            "{text}"
        );
        for (groups, width, height) in [(1000, 0, 0), (1000, 1, 1), (3, 10, 4), (0, 300, 3), (0, 80, 24)] {
            screen.update(Ok(page(0..groups)));
            shown(&mut screen, width, height, Duration::ZERO);
            screen.press(KeyCode::PageDown.into());
        }
    }

    #[test]
    fn old_figures_stay_and_say_so() {
        let mut screen = Screen::new(View::All, page(0..1), Duration::from_secs(2));
        assert!(!shown(&mut screen, 80, 24, Duration::from_secs(3)).contains("No figures"));
        assert!(shown(&mut screen, 80, 24, Duration::from_secs(9)).contains("No figures for 9s: waiting"));
        screen.update(Err(rsc::Error::QuorumUnavailable("\x1b[2J".into())));
        let text = shown(&mut screen, 80, 24, Duration::ZERO);
        assert!(text.contains("no quorum: \\u001b[2J") && text.contains("g0-x"), "{text}");
    }
}
