//! Reads what a file declares.
//!
//! Whatever can be known to be wrong without a cluster is refused here, with its line.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rsc::{GroupName, GroupOrder, KeyLayout, StartFrom, StreamName, limits};
use rsc_core::limits::{MAX_MIN_REPLICAS, MAX_SETTING};
use serde::Deserialize;
use toml::Spanned;

use super::problems::Problems;
use crate::args::{Layout, Order, Policy, Start, StorageFormat, milliseconds};
use crate::display::duration;
use crate::limits::{APPLY_BYTES, APPLY_STREAM_BYTES, APPLY_STREAM_ITEMS};
use crate::settings::{Settings, settings_table};
use crate::terminal::{count, list};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    stream: Vec<StreamTable>,
}

macro_rules! define_stream_table {
    ($($(#[$flag:meta])* $name:ident: $type:ty { toml: $toml:ty => $check:expr, $($rest:tt)* })*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table under `[[stream]]`")]
        struct StreamTable {
            name: Spanned<String>,
            shards: Spanned<i64>,
            key_layout: Option<Spanned<String>>,
            $($name: Option<Spanned<$toml>>,)*
            #[serde(default)]
            group: Vec<GroupTable>,
        }

        impl Validator {
            fn settings(&mut self, table: &StreamTable) -> Settings {
                Settings {$(
                    $name: self.take(&stringify!($name).replace('_', "-"), table.$name.clone(), $check).map(|at| at.value),
                )*}
            }
        }
    };
}
settings_table!(define_stream_table);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table under `[[stream.group]]`")]
struct GroupTable {
    name: Spanned<String>,
    start_from: Option<Spanned<String>>,
    member_lease: Option<Spanned<String>>,
    order: Option<Spanned<String>>,
}

/// A value with its line number.
#[derive(Debug, Clone, Copy)]
pub(super) struct Located<T> {
    pub(super) value: T,
    pub(super) line: usize,
}

/// A setting that is `None` is left unchanged.
#[derive(Debug)]
pub(super) struct DeclaredStream {
    pub(super) name: Located<StreamName>,
    pub(super) shards: Located<u32>,
    pub(super) key_layout: Option<Located<KeyLayout>>,
    pub(super) settings: Settings,
    pub(super) groups: Vec<DeclaredGroup>,
}

#[derive(Debug)]
pub(super) struct DeclaredGroup {
    pub(super) name: Located<GroupName>,
    pub(super) start_from: StartFrom,
    pub(super) member_lease_ms: Option<u64>,
    pub(super) order: Option<GroupOrder>,
}

/// The name for messages, and the text.
pub(super) fn read(path: &Path) -> Result<(String, String)> {
    let (name, input): (_, Box<dyn Read>) = if path == Path::new("-") {
        ("<stdin>".to_owned(), Box::new(crate::stdio::stdin()))
    } else {
        let name = path.display().to_string();
        let file = std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
        (name, Box::new(file))
    };
    let mut bytes = Vec::new();
    input.take(APPLY_BYTES + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= APPLY_BYTES, "{name} is over the limit of {} MiB", APPLY_BYTES >> 20);
    match String::from_utf8(bytes) {
        Ok(text) => Ok((name, text)),
        Err(error) => {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&it| it == b'\n').count();
            bail!("{name}:{line}: this is not UTF-8, which TOML must be; save the file as UTF-8")
        }
    }
}

pub(super) fn parse(name: &str, text: &str) -> Result<Vec<DeclaredStream>> {
    let mut validator = Validator { first_line: 1, line_ends: Vec::new(), problems: Problems::default() };
    let (mut streams, mut names) = (Vec::new(), Names::default());
    for part in parts(text) {
        let Some(file) = validator.read(part) else { break };
        for stream in file.stream {
            validator.distinct("stream", &mut names, &stream.name, limits::STREAMS);
            streams.extend(validator.stream(stream));
        }
        if names.count > limits::STREAMS {
            break;
        }
    }
    validator.problems.refuse(name)?;
    // A template that failed leaves an empty file, which must not pass for "delete everything".
    ensure!(!streams.is_empty(), "{name} declares no stream; each begins with `[[stream]]`");
    Ok(streams)
}

/// Splits the text before each `[[stream]]`. The TOML parser needs up to 300 times its input in memory, so it gets one
/// stream at a time.
fn parts(mut rest: &str) -> impl Iterator<Item = &str> {
    let begins_stream = |line: &str| {
        let name = line.trim_start().strip_prefix("[[").and_then(|line| line.split_once("]]"));
        name.is_some_and(|(name, _)| name.trim() == "stream")
    };
    std::iter::from_fn(move || {
        let mut lines = rest.split_inclusive('\n');
        let length =
            lines.next()?.len() + lines.take_while(|line| !begins_stream(line)).map(str::len).sum::<usize>();
        let part;
        (part, rest) = rest.split_at(length);
        Some(part)
    })
}

/// An upper bound on the tables and values in the text: each needs one of these characters.
fn most_items(text: &str) -> usize {
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.map(|line| line.bytes().filter(|byte| b"=,.[{".contains(byte)).count()).sum()
}

/// The stream or group names seen so far, each with the line that declared it.
#[derive(Default)]
struct Names {
    lines: BTreeMap<String, usize>,
    count: usize,
}

struct Validator {
    /// Where the part that is being checked begins, and the offsets of its line ends.
    first_line: usize,
    line_ends: Vec<usize>,
    problems: Problems,
}

impl Validator {
    fn line(&self, offset: usize) -> usize {
        self.first_line + self.line_ends.partition_point(|&end| end < offset)
    }

    /// Parses the next part. On failure it records the problem and returns `None`.
    fn read(&mut self, part: &str) -> Option<File> {
        self.first_line += self.line_ends.len();
        if part.len() > APPLY_STREAM_BYTES || most_items(part) > APPLY_STREAM_ITEMS {
            let limit = format!("{} MiB or {APPLY_STREAM_ITEMS} values", APPLY_STREAM_BYTES >> 20);
            self.problems.add(
                self.first_line,
                format!("from here to the next `[[stream]]` is over the limit of {limit}"),
            );
            return None;
        }
        self.line_ends = part.match_indices('\n').map(|(offset, _)| offset).collect();
        let problem = |error: toml::de::Error| {
            let line = self.line(error.span().unwrap_or_default().start);
            let source: String = part
                .lines()
                .nth(line - self.first_line)
                .unwrap_or_default()
                .trim()
                .chars()
                .take(80)
                .collect();
            // Reword serde's messages for the two commonest mistakes: `[stream]` for `[[stream]]`, and a quoted number.
            let cause =
                error.message().replace("map, expected a sequence", "one table, expected double brackets");
            let cause = cause.replace("expected i64", "expected a whole number");
            self.problems.add(line, format!("{cause}, in `{source}`"));
        };
        toml::from_str(part).map_err(problem).ok()
    }

    /// Checks a value. Returns `None` if it is absent or invalid, and records a problem if it is invalid.
    fn take<S, T>(
        &mut self,
        key: &str,
        given: impl Into<Option<Spanned<S>>>,
        convert: impl FnOnce(S) -> Result<T>,
    ) -> Option<Located<T>> {
        let given = given.into()?;
        let line = self.line(given.span().start);
        let value = convert(given.into_inner());
        let value = value.map_err(|error| self.problems.add(line, format!("`{key}`: {error:#}"))).ok()?;
        Some(Located { value, line })
    }

    fn distinct(&mut self, kind: &str, seen: &mut Names, name: &Spanned<String>, most: usize) {
        let (line, name) = (self.line(name.span().start), name.get_ref());
        if seen.count == most {
            self.problems.add(line, format!("this is one more than the limit of {}", count(most, kind)));
        }
        seen.count += 1;
        if let Some(first) = seen.lines.insert(name.clone(), line) {
            self.problems.add(line, format!("{kind} {name:?} is already declared on line {first}"));
        }
    }

    fn stream(&mut self, table: StreamTable) -> Option<DeclaredStream> {
        let name = self.take("name", table.name.clone(), |name: String| Ok(name.parse()?));
        let shards = self.take("shards", table.shards.clone(), number(0..=limits::SHARDS.into()));
        let key_layout = self.take("key-layout", table.key_layout.clone(), choice::<Layout, _>);
        let settings = self.settings(&table);
        let mut names = Names::default();
        table.group.iter().for_each(|group| self.distinct("group", &mut names, &group.name, limits::GROUPS));
        let groups = table.group.into_iter().filter_map(|group| self.group(group)).collect();
        Some(DeclaredStream { name: name?, shards: shards?, key_layout, settings, groups })
    }

    fn group(&mut self, table: GroupTable) -> Option<DeclaredGroup> {
        let name = self.take("name", table.name, |name: String| Ok(name.parse()?));
        let start_from = self.take("start-from", table.start_from, choice::<Start, _>);
        let lease = time(limits::MIN_LEASE_MS..=limits::MAX_LEASE_MS);
        let member_lease_ms = self.take("member-lease", table.member_lease, lease).map(|at| at.value);
        let order = self.take("order", table.order, choice::<Order, _>).map(|at| at.value);
        let start_from = start_from.map_or(StartFrom::Earliest, |at| at.value);
        Some(DeclaredGroup { name: name?, start_from, member_lease_ms, order })
    }
}

fn number<T: TryFrom<i64>>(range: RangeInclusive<u64>) -> impl FnOnce(i64) -> Result<T> {
    move |number| {
        let fits = u64::try_from(number).is_ok_and(|number| range.contains(&number));
        let number = T::try_from(number).ok().filter(|_| fits);
        number.with_context(|| format!("it must be from {} to {}", range.start(), range.end()))
    }
}

fn replicas(value: toml::Value) -> Result<rsc::MinReplicas> {
    let count = match value {
        toml::Value::Integer(count) => count,
        other => match other.as_str().unwrap_or_default().parse::<rsc::MinReplicas>()? {
            auto if auto.auto => return Ok(auto),
            fixed => fixed.count.into(),
        },
    };
    number(0..=MAX_MIN_REPLICAS)(count).map(rsc::MinReplicas::fixed)
}

fn time(range: RangeInclusive<u64>) -> impl FnOnce(String) -> Result<u64> {
    move |text| {
        let time = milliseconds(&text).context("it must be a duration such as \"24h\"")?;
        ensure!(
            range.contains(&time),
            "it must be from {} to {}",
            duration(*range.start()),
            duration(*range.end())
        );
        Ok(time)
    }
}

/// One of the words that the flag of the same name takes.
fn choice<Flag: ValueEnum + Into<T>, T>(text: String) -> Result<T> {
    Flag::from_str(text.trim(), true).ok().map(Into::into).with_context(|| {
        let words = Flag::value_variants().iter().filter_map(Flag::to_possible_value);
        format!("it must be one of {}", list(words.map(|word| format!("{:?}", word.get_name()))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::SHOWN_PROBLEMS;

    const CLEAN: &str = "[[stream]]\nname = \"s\"\nshards = 2\nretention = \"2h\"\noverflow = \"drop-oldest\"\n\
                         [[stream.group]]\nname = \"g\"\nstart-from = \"latest\"\n";

    #[test]
    fn a_file_as_windows_saves_it_means_the_same() {
        let saved = format!("\u{feff}{}", CLEAN.replace('\n', " \r\n").replace("latest", "Latest"));
        let [clean, saved] = [CLEAN, &saved].map(|text| parse("f", text).unwrap());
        assert_eq!(format!("{clean:?}"), format!("{saved:?}"));
        assert_eq!(saved[0].settings.retention, Some(7_200_000));
        assert_eq!((saved[0].groups[0].start_from, saved[0].groups[0].name.line), (StartFrom::Latest, 7));
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (right, wrong, message) in [
            ("retention", "retension", "f:4: unknown field `retension`, expected one of `name`"),
            ("start-from", "keep", "f:8: unknown field `keep`"),
            ("[[stream.group]]", "[[group]]", "f:6: unknown field `group`"),
            ("[[stream]]", "[stream]", "f:1: invalid type: one table, expected double brackets"),
            ("shards = 2\n", "", "f:1: missing field `shards`"),
            ("shards = 2", "shards = 2\nshards = 3", "f:4: duplicate key, in `shards = 3`"),
            ("shards = 2", "shards = -1", "f:3: `shards`: it must be from 0 to 4096"),
            ("\"2h\"", "\"2\"", "f:4: `retention`: it must be a duration"),
            ("drop-oldest", "drop", "f:5: `overflow`: it must be one of \"push-back\", \"drop-oldest\""),
            (
                "start-from = \"latest\"",
                "member-lease = \"1s\"",
                "f:8: `member-lease`: it must be from 2s to 1h",
            ),
            ("start-from", "order", "f:8: `order`: it must be one of \"shard\", \"key\""),
            ("\"g\"", "\"a b\"", "f:7: `name`: invalid group name"),
            (
                "\"g\"",
                "\"g\"\n[[stream.group]]\nname = \"g\"",
                "f:9: group \"g\" is already declared on line 7",
            ),
            (CLEAN, &CLEAN.repeat(2), "f:10: stream \"s\" is already declared on line 2"),
            (CLEAN, "# nothing\n", "f declares no stream"),
        ] {
            let error = parse("f", &CLEAN.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn a_flood_of_mistakes_is_cut_short() {
        let error = parse("f", &CLEAN.repeat(SHOWN_PROBLEMS + 3)).unwrap_err().to_string();
        assert!(error.ends_with("and 2 more problems"), "{error}");
    }
}
