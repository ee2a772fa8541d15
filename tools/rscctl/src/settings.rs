//! A stream's settings, as flags and as keys of a file for `apply`.
//!
//! To add a setting, add a row to the table here, and a line to [`rows`] for `describe`.

use std::convert::identity;
use std::fmt::Display;

use clap::builder::{EnumValueParser, TypedValueParser};
use rsc::api::{Create, Stream, Update};
use rsc::{Admin, Autoscale, MinReplicas, Overflow, StreamFormat, StreamName, StreamSettings};
use rsc_core::limits::MAX_SETTING;

use crate::args::{Layout, Policy, StorageFormat, milliseconds};
use crate::connection::change;
use crate::display::duration;
use crate::terminal::{self, count, word};

/// Passes the table of settings to the macro `$generate`. A row has the flag with its help and type, and then:
///
/// - `toml`: the type of the key of the same name in a file for `apply`, and its check from `apply/file.rs`
/// - `get`: the value that a stream has now
/// - `set`: puts a value into a request
/// - `show`: the value as a file spells it. Different values must be spelled differently
macro_rules! settings_table {
    ($generate:ident) => {
        $generate! {
            /// Records that each shard keeps after every group has read them [at first: 100000]
            #[arg(long, value_name = "N", allow_negative_numbers = true)]
            keep: u64 {
                toml: i64 => number(0..=MAX_SETTING),
                get: |stream| stream.keep,
                set: |update, keep| Update { keep, ..update },
                show: |keep| keep.to_string(),
            }
            /// How long records are kept after every group has read them [at first: 24h]
            #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
            retention: u64 {
                toml: String => time(0..=MAX_SETTING),
                get: |stream| stream.retention_ms,
                set: |update, retention_ms| Update { retention_ms, ..update },
                show: duration,
            }
            /// Unread records at which a shard is full [at first: 1000000]
            #[arg(long, value_name = "N", allow_negative_numbers = true)]
            max_len: u64 {
                toml: i64 => number(1..=MAX_SETTING),
                get: |stream| stream.max_len,
                set: |update, max_len| Update { max_len, ..update },
                show: |max_len| max_len.to_string(),
            }
            /// What a full shard does [at first: push-back]
            #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = one_of::<Policy, Overflow>())]
            overflow: Overflow {
                toml: String => choice::<Policy, _>,
                get: |stream| stream.overflow,
                set: |update, overflow| Update { overflow, ..update },
                show: word,
            }
            /// Redis replicas that must have a record before its send succeeds [at first: auto, one once Redis has had one]
            #[arg(long, value_name = "auto|N", allow_negative_numbers = true)]
            min_replicas: MinReplicas {
                toml: toml::Value => replicas,
                get: |stream| stream.replicas(),
                set: Update::with_replicas,
                show: |replicas| replicas.to_string(),
            }
            /// How records are stored in Redis [at first: plain]
            #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = one_of::<StorageFormat, StreamFormat>())]
            format: StreamFormat {
                toml: String => choice::<StorageFormat, _>,
                get: |stream| stream.format,
                set: |update, format| Update { format, ..update },
                show: word,
            }
            /// Let the shard count follow the write rate, within this range [at first: off]
            #[arg(long, value_name = "MIN..MAX|off", allow_hyphen_values = true)]
            autoscale: Autoscale {
                toml: String => |text: String| Ok(text.parse()?),
                get: |stream| stream.autoscale,
                set: |update, autoscale| Update { autoscale, ..update },
                show: |autoscale| autoscale.to_string(),
            }
            /// Records a second that the autoscaler allows one shard [at first: 10000]
            #[arg(long, value_name = "N", allow_negative_numbers = true)]
            target_rate: u64 {
                toml: i64 => number(1..=rsc_core::limits::MAX_TARGET_RATE),
                get: |stream| stream.target_rate,
                set: |update, target_rate| Update { target_rate, ..update },
                show: |rate| rate.to_string(),
            }
            /// Have the autoscaler only advise, or with =false act again [at first: false]
            #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
            autoscale_dry_run: bool {
                toml: bool => Ok,
                get: |stream| stream.autoscale_dry_run,
                set: |update, autoscale_dry_run| Update { autoscale_dry_run, ..update },
                show: |is_dry_run| is_dry_run.to_string(),
            }
        }
    };
}
pub(crate) use settings_table;

macro_rules! define_settings {
    ($($(#[$flag:meta])* $name:ident: $type:ty {
        toml: $toml:ty => $check:expr, get: $get:expr, set: $set:expr, show: $show:expr,
    })*) => {
        #[derive(Debug, clap::Args)]
        pub(crate) struct Settings {
            $($(#[$flag])* pub(crate) $name: Option<$type>,)*
        }

        impl Settings {
            /// Every setting of an existing stream.
            pub(crate) fn of(stream: &StreamSettings) -> Self {
                Self { $($name: Some(identity::<fn(&StreamSettings) -> $type>($get)(stream)),)* }
            }

            /// A request, signed by rscctl, with the settings that are given.
            pub(crate) fn request(&self) -> Update {
                let update = Update { requested_by: change().requested_by, ..Update::default() };
                $(let update = identity::<fn(Update, Option<$type>) -> Update>($set)(update, self.$name);)*
                update
            }

            /// Each setting's name, and its value if it is given, as a file spells them.
            pub(crate) fn spelled(&self) -> Vec<(String, Option<String>)> {
                vec![$((stringify!($name).replace('_', "-"), self.$name.map($show)),)*]
            }
        }
    };
}
settings_table!(define_settings);

/// Parses one of the words of `Flag` as a `T`.
fn one_of<Flag, T>() -> impl TypedValueParser<Value = T>
where
    Flag: clap::ValueEnum + Into<T> + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
{
    EnumValueParser::<Flag>::new().map(Flag::into)
}

/// Whether `given` changes a plain stream to packed.
pub(crate) fn packs(old: &StreamSettings, given: &Settings) -> bool {
    old.format == StreamFormat::Plain && given.format == Some(StreamFormat::Packed)
}

/// Whether the autoscaler chooses the shard count of a stream that was `old` and is `given` these settings.
pub(crate) fn is_autoscaled(old: &StreamSettings, given: &Settings) -> bool {
    given.autoscale.unwrap_or(old.autoscale) != Autoscale::Off
        && !given.autoscale_dry_run.unwrap_or(old.autoscale_dry_run)
}

/// What a change to packed does, as the rest of a sentence that begins with "This will".
pub(crate) fn packing_effect(subject: impl Display) -> String {
    format!(
        "pack {subject}: SDKs of release 0.1.0 stop there for good, and other Redis clients, version 1 consumers \
         among them, no longer see new records. Under a Redis ACL, producers need +xsetid"
    )
}

/// Why a plain stream still refuses members that read Redis themselves, if it does.
pub(crate) fn draining_note(stream: &Stream) -> Option<String> {
    (stream.settings.format == StreamFormat::Plain && stream.may_hold_batches).then(|| {
        format!(
            "Stream {} may still hold packed batches. Members that read Redis themselves are refused until every \
             group has read them and they are trimmed; a lower --keep or --retention makes that sooner.",
            stream.stream_prefix
        )
    })
}

/// If `given` lets a shard drop unread records that it keeps today, returns the length at which it starts to.
pub(crate) fn drops_more(old: &StreamSettings, given: &Settings) -> Option<u64> {
    let max_len = given.max_len.unwrap_or(old.max_len);
    let drops = given.overflow.unwrap_or(old.overflow) == Overflow::DropOldest;
    (drops && (old.overflow != Overflow::DropOldest || max_len < old.max_len)).then_some(max_len)
}

/// Warns if health says that Redis cannot meet a new stream's `minReplicas`. That is no error, because a stream may be
/// created before the replicas are.
pub(crate) async fn warn_of_missing_replicas(admin: &Admin, stream: &StreamName) {
    let problems = admin.health().await.ok().and_then(|health| health.problems).unwrap_or_default();
    let subject = format!("stream `{stream}`:");
    for problem in problems.iter().filter(|problem| problem.starts_with(&subject)) {
        terminal::note(format!("warning: {problem}"));
    }
}

pub(crate) fn rows(settings: &StreamSettings) -> [(&'static str, String); 6] {
    let full =
        format!("{} a shard, then {}", count(settings.max_len, "unread record"), word(settings.overflow));
    let replicas = match settings.replicas() {
        MinReplicas { count, auto: true } => format!("auto, now {count}"),
        fixed => fixed.to_string(),
    };
    let dry_run = if settings.autoscale_dry_run { ", as a dry run" } else { "" };
    let autoscale = match settings.autoscale {
        Autoscale::Off => "off".to_owned(),
        range => {
            format!("{range} shards, at {} a second each{dry_run}", count(settings.target_rate, "record"))
        }
    };
    let or_unlimited = |value, text| if value < MAX_SETTING { text } else { "no limit".to_owned() };
    [
        ("Format", word(settings.format)),
        ("Keep", or_unlimited(settings.keep, format!("{} a shard", count(settings.keep, "read record")))),
        ("Retention", or_unlimited(settings.retention_ms, duration(settings.retention_ms))),
        ("Max length", full),
        ("Min replicas", replicas),
        ("Autoscale", autoscale),
    ]
}

/// What a new stream is given besides its shards.
#[derive(clap::Args)]
pub(crate) struct StreamOptions {
    #[command(flatten)]
    settings: Settings,
    /// How shards are named in Redis [default: balanced on a Redis Cluster, else plain]
    #[arg(long, value_name = "LAYOUT", ignore_case = true)]
    key_layout: Option<Layout>,
}

impl StreamOptions {
    pub(crate) fn request(self, shards: Option<u32>) -> Create {
        let key_layout = self.key_layout.map(Into::into);
        Create { initial_shard_count: shards, key_layout, ..self.settings.request().into() }
    }
}
