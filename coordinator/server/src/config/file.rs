//! The TOML configuration file.
//!
//! A value is parsed exactly as its flag is. An error names the key and the line, and never quotes the
//! line, which may hold a Redis password.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml::de::{DeTable, DeValue};

use crate::limits;

/// A setting that is missing or wrong.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(pub(super) String);

/// The keys of a file that no setting has taken yet.
#[derive(Default)]
pub(super) struct File {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
    known: Vec<&'static str>,
}

struct Entry {
    written: String,
    line: usize,
    values: Vec<String>,
}

/// Reads a text file of bounded size, without the byte order mark that an editor may have added.
pub(crate) fn read_text(path: &Path) -> Result<String, ConfigError> {
    read_up_to(path, limits::TEXT_FILE_BYTES)
}

/// The same for a configuration file.
pub(crate) fn read_config(path: &Path) -> Result<String, ConfigError> {
    read_up_to(path, limits::CONFIG_BYTES)
}

fn read_up_to(path: &Path, limit: u64) -> Result<String, ConfigError> {
    let unreadable = |cause: &dyn Display| ConfigError(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    if bytes.len() as u64 > limit {
        return Err(unreadable(&format_args!("it is over the limit of {} KiB", limit >> 10)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| unreadable(&"it is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

impl File {
    pub(super) fn open(path: &Path) -> Result<Self, ConfigError> {
        Self::of(path, &read_config(path)?)
    }

    pub(super) fn of(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let line_ends = Vec::from_iter(text.match_indices('\n').map(|(offset, _)| offset));
        let line_at = |offset: usize| line_ends.partition_point(|&end| end < offset) + 1;
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        let table = DeTable::parse(text).map_err(|error| {
            file.error(line_at(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        for (key, value) in table.get_ref() {
            let (written, line) = (key.get_ref().to_string(), line_at(key.span().start));
            // A list of URLs that has slipped onto a line of its own is, to TOML, a table's name.
            if written.contains([':', '@']) {
                return Err(file.error(line, "expected `key = value`, with the value on the line of its key"));
            }
            let values = match value.get_ref() {
                DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
                value => scalar(value).map(|text| vec![text]),
            };
            let Some(values) = values else {
                let problem = "must be text, a whole number, true, false or a list of texts";
                return Err(file.error(line, format!("{written:?} {problem}")));
            };
            let name = written.replace('_', "-");
            if let Some(other) = file.entries.insert(name, Entry { written, line, values }) {
                return Err(file.error(line.max(other.line), format!("{:?} is set twice", other.written)));
            }
        }
        Ok(file)
    }

    fn error(&self, line: usize, problem: impl Display) -> ConfigError {
        ConfigError(format!("{}, line {line}: {problem}", self.path.display()))
    }

    fn take(&mut self, key: &'static str) -> Option<Entry> {
        self.known.push(key);
        self.entries.remove(key)
    }

    fn parse<T: FromStr<Err: Display>>(&self, entry: &Entry, text: &str) -> Result<T, ConfigError> {
        text.parse().map_err(|error| self.error(entry.line, format!("invalid {:?}: {error}", entry.written)))
    }

    /// Fills a setting that no flag or variable gave. The file's value is checked either way.
    pub(super) fn fill<T>(&mut self, key: &'static str, setting: &mut Option<T>) -> Result<(), ConfigError>
    where
        T: FromStr<Err: Display>,
    {
        let Some(entry) = self.take(key) else { return Ok(()) };
        let [text] = entry.values.as_slice() else {
            return Err(self.error(entry.line, format!("{:?} takes one value, not a list", entry.written)));
        };
        setting.get_or_insert(self.parse(&entry, text)?);
        Ok(())
    }

    /// The same for a list, which may also be one text with commas.
    pub(super) fn fill_list<T>(&mut self, key: &'static str, list: &mut Vec<T>) -> Result<(), ConfigError>
    where
        T: FromStr<Err: Display>,
    {
        let Some(entry) = self.take(key) else { return Ok(()) };
        let items = entry.values.iter().flat_map(|text| text.split(','));
        let items = items.map(|text| self.parse(&entry, text)).collect::<Result<_, _>>()?;
        if list.is_empty() {
            *list = items;
        }
        Ok(())
    }

    /// Refuses the first key that no setting took.
    pub(super) fn finish(self) -> Result<(), ConfigError> {
        match self.entries.values().min_by_key(|entry| entry.line) {
            Some(Entry { written, line, .. }) => {
                Err(self
                    .error(*line, format!("unknown key {written:?}; the keys are {}", self.known.join(", "))))
            }
            None => Ok(()),
        }
    }
}
