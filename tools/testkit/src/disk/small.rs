//! A file system that can really fill up: a tmpfs in a mount namespace of its own.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::limits::PAGE_BYTES;
use crate::{Coordinator, Process, Sandbox};

/// A small disk. It needs the right to mount, and is gone once it is dropped.
#[derive(Debug)]
pub struct SmallDisk {
    /// The mount, as seen through the process that holds its namespace.
    root: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    /// Mounts a disk of `bytes`.
    pub async fn new(bytes: u64) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mount = sandbox.path().join("disk");
        fs::create_dir(&mount)?;
        let script = r#"mount -t tmpfs -o "size=$1" tmpfs "$2" && : >"$2/filler" && exec sleep infinity"#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, "sh", &bytes.to_string()]).arg(&mount);
        let holder = sandbox.spawn("small-disk", command)?;
        let root = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), mount.display()));
        holder.until_ready(|| async { Ok(fs::metadata(root.join("filler")).map(drop)?) }).await?;
        Ok(Self { root, _holder: holder })
    }

    /// Kills `node`, and moves its data directory onto this disk.
    pub fn take(&self, node: &Coordinator) -> Result<()> {
        node.kill();
        let moved = self.root.join(node.name());
        super::copy_tree(node.data_dir(), &moved)?;
        fs::remove_dir_all(node.data_dir())?;
        Ok(std::os::unix::fs::symlink(moved, node.data_dir())?)
    }

    /// Uses up all the room but `spare` bytes.
    pub fn fill(&self, spare: u64) -> Result<()> {
        let mut filler = File::options().append(true).open(self.root.join("filler"))?;
        loop {
            match filler.write_all(&[1; PAGE_BYTES]) {
                Err(error) if error.kind() == ErrorKind::StorageFull => break,
                result => result?,
            }
        }
        Ok(filler.set_len(filler.metadata()?.len().saturating_sub(spare))?)
    }

    /// Gives back the room that [`fill`](Self::fill) took.
    pub fn free(&self) -> Result<()> {
        Ok(fs::write(self.root.join("filler"), "")?)
    }
}
