//! Text output. Everything printed here is escaped, so that no record or name can send control sequences to the
//! terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::limits::{REDRAW, SHOWN_CHARS, SHOWN_FIELDS, SHOWN_PROBLEMS};
use crate::stdio;

/// Who reads standard output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a command's result: `value` for programs, or `text` for people.
    pub(crate) fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Text => print(text()),
            Self::Json => print(serde_json::to_string(value)?),
        }
    }
}

/// The reader of standard output has gone, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub(crate) struct OutputClosed;

pub(crate) fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

/// Prints lines on standard output.
pub(crate) fn print(text: impl AsRef<str>) -> Result<()> {
    stdio::stdout().write_all((escape(text.as_ref()) + "\n").as_bytes()).map_err(output_error)
}

/// Prints lines on standard error. If that fails, there is nowhere left to say so.
pub(crate) fn note(text: impl AsRef<str>) {
    let _ = stdio::stderr().write_all((escape(text.as_ref()) + "\n").as_bytes());
}

/// Spells out control characters, but for line feeds, and those that reorder text. It uses JSON's escapes, so
/// that JSON keeps its meaning.
pub(crate) fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n') {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// [`escape`] for a text that may not start a new line either.
pub(crate) fn one_line(text: &str) -> String {
    escape(text).replace('\n', "\\n")
}

/// Aligns `rows` under `header`, one line each.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    columns(std::iter::once(header.map(String::from)).chain(rows))
}

/// Aligns values beside their names.
pub(crate) fn properties<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    columns(rows.into_iter().map(|(name, value)| [format!("{name}:"), value]))
}

/// Aligns `rows`, one line each.
pub(crate) fn columns(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A value, or a dash for none.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Values with commas between them, or a dash for none.
pub(crate) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    or_dash((!values.is_empty()).then(|| values.join(", ")))
}

/// The start of a list of field names, each in quotes.
pub(crate) fn names(names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = (names.len() > SHOWN_FIELDS).then(|| "...".into());
    let shown = names.take(SHOWN_FIELDS).map(|it| String::from_iter(it.as_ref().chars().take(SHOWN_CHARS)));
    list(shown.map(|name| format!("{name:?}")).chain(more))
}

/// The first of `lines`, each indented on a line of its own, and how many `more` there are.
pub(crate) fn indented(lines: &[String], more: &str) -> String {
    let rest =
        (lines.len() > SHOWN_PROBLEMS).then(|| format!("and {}", count(lines.len() - SHOWN_PROBLEMS, more)));
    lines.iter().take(SHOWN_PROBLEMS).chain(&rest).map(|line| format!("\n  {line}")).collect()
}

/// A state or a setting as the API spells it.
pub(crate) fn word(value: impl Serialize) -> String {
    or_dash(serde_json::to_value(value).ok().as_ref().and_then(|value| value.as_str()))
}

/// `1 shard`, `2,000 shards`.
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A bar on standard error, which shows only on a terminal and is wiped when dropped.
pub(crate) fn progress(template: &str, length: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar
}

/// Asks a person before something is destroyed. With nobody to ask, it refuses.
pub(crate) fn confirm(action: &str) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "this would {action}; add --yes to go ahead");
    write!(stdio::stderr(), "This will {}. Go ahead? [y/N] ", escape(action))?;
    let mut answer = String::new();
    BufReader::new(stdio::stdin()).read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

/// [`confirm`], unless the user has given `--yes`.
pub(crate) fn confirm_unless(yes: bool, action: &str) -> Result<()> {
    if yes { Ok(()) } else { confirm(action) }
}

/// For a change that destroys nothing, but can stop other programs: [`confirm`] if a person is there and has not given
/// `--yes`, and otherwise a warning.
pub(crate) fn confirm_or_warn(yes: bool, action: &str) -> Result<()> {
    if !yes && io::stdin().is_terminal() {
        return confirm(action);
    }
    note(format!("warning: this will {action}"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_command_the_terminal_or_forge_a_row() {
        let shown = table(["MEMBER"], [["a\x1b[2J\u{9b}\u{202e}\r\nb".to_owned()]]);
        assert_eq!(shown, "MEMBER\na\\u001b[2J\\u009b\\u202e\\u000d\\nb");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let text = "é\u{7f}\u{9b}\u{2066}\\\n";
        let json = escape(&serde_json::to_string(text).unwrap());
        assert!(!json.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
