//! What the crates that applications depend on declare.

use std::path::Path;

use toml::Table;

fn read(path: &Path) -> Table {
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}

/// An application's older lockfile can hold any version that is declared, and only the locked ones are ever built.
#[test]
fn an_application_with_an_older_lockfile_gets_versions_that_the_sdk_builds_with() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (workspace, lockfile) = (read(&root.join("Cargo.toml")), read(&root.join("Cargo.lock")));
    let is_locked = |name: &str, version: &str| {
        let mut named =
            lockfile["package"].as_array().unwrap().iter().filter(|it| it["name"].as_str() == Some(name));
        named.any(|it| it["version"].as_str().unwrap().split('+').next() == Some(version))
    };
    let mut declared = std::collections::BTreeSet::new();
    for library in std::fs::read_dir(root.join("sdk")).unwrap() {
        let manifest = library.unwrap().path().join("Cargo.toml");
        let manifest = if manifest.exists() { read(&manifest) } else { continue };
        for (name, own) in manifest["dependencies"].as_table().unwrap() {
            let entry = own.get("workspace").map_or(own, |_| &workspace["workspace"]["dependencies"][name]);
            if entry.get("path").is_none() {
                let version = entry.get("version").unwrap_or(entry).as_str().unwrap();
                declared.insert((name.clone(), version.trim_start_matches('=').to_owned()));
            }
        }
    }
    assert!(declared.iter().any(|(name, _)| name == "bytes"));
    declared.retain(|(name, version)| !is_locked(name, version));
    assert!(declared.is_empty(), "declare the version that Cargo.lock has, in place of {declared:?}");
}
