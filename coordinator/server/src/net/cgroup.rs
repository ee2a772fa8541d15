//! Finds the limit on this process's memory that a container runtime or systemd has set.

use std::fs::read_to_string;
use std::path::Path;

/// In bytes, or `None` if there is none.
pub(crate) fn memory_limit() -> Option<u64> {
    lowest_limit(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?)
}

/// Each line of `membership` is `ID:CONTROLLERS:PATH`. A group is also bound by the limits of those above it.
fn lowest_limit(mount: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_group_and_those_above_it_holds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "1000\n"),
            ("pod/node/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |membership| lowest_limit(mount.path(), membership);
        assert_eq!(limit("0::/pod/node\n"), Some(1000));
        assert_eq!(limit("3:cpu:/pod\n4:memory:/docker/1\n"), Some(500));
        assert_eq!(limit("0::/\n"), None);
    }
}
