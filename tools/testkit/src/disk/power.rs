//! Power loss: all that a server wrote and did not sync is thrown away, file names included.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};

use crate::{Coordinator, CoordinatorsBuilder, Sandbox};

/// Records what servers sync, through a preloaded library. It needs Linux and `cc`, and must outlive them.
#[derive(Debug)]
pub struct Power(Sandbox);

impl Power {
    /// Builds the library.
    pub fn new() -> Result<Self> {
        let power = Self(Sandbox::new()?);
        let source = power.0.path().join("synced.c");
        fs::write(&source, include_str!("synced.c"))?;
        fs::create_dir(power.copies())?;
        let built =
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(power.library()).arg(source).output();
        let built = built.context("cannot run cc")?;
        ensure!(built.status.success(), "cc failed: {}", String::from_utf8_lossy(&built.stderr));
        Ok(power)
    }

    /// The library, for `LD_PRELOAD`.
    pub fn library(&self) -> PathBuf {
        self.0.path().join("synced.so")
    }

    fn copies(&self) -> PathBuf {
        self.0.path().join("copies")
    }

    /// Has a cluster's nodes run on this power. It sets `LD_PRELOAD`.
    pub fn supply(&self, cluster: CoordinatorsBuilder) -> CoordinatorsBuilder {
        cluster.env("LD_PRELOAD", self.library().display()).env("SYNCED_COPIES", self.copies().display())
    }

    /// From now on, syncs of paths that contain `text` succeed and keep nothing. An empty text ends that.
    pub fn ignore_syncs_of(&self, text: &str) -> Result<()> {
        Ok(fs::write(self.copies().join("ignore"), text)?)
    }

    /// Stops `nodes` at once, and leaves in their data directories only what they had synced.
    pub fn cut<'a>(&self, nodes: impl IntoIterator<Item = &'a Coordinator>) -> Result<()> {
        let nodes = Vec::from_iter(nodes);
        nodes.iter().for_each(|node| node.freeze());
        nodes.iter().for_each(|node| node.kill());
        for dir in nodes.iter().map(|node| node.data_dir()).filter(|dir| dir.exists()) {
            let root = name_of(dir)?;
            fs::remove_dir_all(dir)?;
            self.rebuild(&root, true, dir).with_context(|| format!("cannot rebuild {}", dir.display()))?;
        }
        Ok(())
    }

    /// Makes `path` from the copy `name`, records that as synced, and returns the name of the new copy.
    fn rebuild(&self, name: &str, is_dir: bool, path: &Path) -> Result<String> {
        let mut copy = match fs::read(self.copies().join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => result?,
        };
        if is_dir {
            fs::create_dir(path)?;
            for line in String::from_utf8(std::mem::take(&mut copy))?.lines() {
                let [kind, name, file] = Vec::from_iter(line.splitn(3, ' '))[..] else {
                    bail!("bad line {line:?}")
                };
                let name = self.rebuild(name, kind == "d", &path.join(file))?;
                copy.extend(format!("{kind} {name} {file}\n").into_bytes());
            }
        } else {
            fs::write(path, &copy)?;
        }
        let name = name_of(path)?;
        fs::write(self.copies().join(&name), copy)?;
        Ok(name)
    }
}

/// As in `synced.c`. An inode's number alone is used again at once.
fn name_of(path: &Path) -> Result<String> {
    let found = fs::metadata(path)?;
    let born = found.created().context("the file system keeps no birth times")?.duration_since(UNIX_EPOCH)?;
    Ok(format!("{}-{}-{}", found.ino(), born.as_secs(), born.subsec_nanos()))
}
