//! A node's settings, and how they are read from flags, `RSC_*` variables and a file.

mod args;
mod file;
mod settings;
mod values;

pub use self::args::Serve;
pub(crate) use self::file::{read_config, read_text};
pub(crate) use self::settings::{Config, LogFormat, TlsFiles};
