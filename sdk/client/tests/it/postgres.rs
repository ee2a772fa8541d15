//! The example `postgres` finds its totals exact in a real PostgreSQL, though it has had repeats.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rsc_testkit::{Process, Sandbox, eventually};

use crate::world::{Kind, World, in_time};

const NOBODY: u32 = 65534;

/// Starts a server that listens only on a socket in the sandbox, and returns how to connect to it.
async fn start_postgres(sandbox: &Sandbox) -> (Process, String) {
    // Debian keeps these programs off the path.
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|it| it.path().join("bin")).filter(|it| it.join("initdb").exists()).max();
    // PostgreSQL refuses to run as root.
    let is_root = sandbox.path().metadata().unwrap().uid() == 0;
    if is_root {
        chown(sandbox.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let start = |name: &str, args: &[&str]| {
        let mut command = Command::new(programs.clone().unwrap_or_default().join(name));
        command.current_dir(sandbox.path()).args(["-D", "data"]).args(args);
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        sandbox.spawn(name, command).expect("`make test` installs PostgreSQL")
    };
    let initdb = start("initdb", &["--no-sync", "--no-locale", "--auth=trust", "--username=rsc"]);
    assert!(initdb.wait().await.unwrap().success());
    let directory = sandbox.path().to_str().unwrap();
    let server = start("postgres", &["-F", "-h", "", "-k", directory]);
    let is_ready =
        || server.ensure_running().map(|()| server.log().contains("ready to accept connections")).unwrap();
    eventually("PostgreSQL to start", async || is_ready()).await;
    (server, format!("host={directory} user=rsc dbname=postgres"))
}

#[tokio::test]
async fn totals_stay_exact_through_crashes_rebalances_and_reshards() {
    let sandbox = Sandbox::new().unwrap();
    let (world, (server, url)) = tokio::join!(World::start(Kind::Standalone, 1), start_postgres(&sandbox));
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/postgres");
    assert!(program.exists(), "run `cargo build --workspace --examples` first");
    let mut command = Command::new(program);
    command.env("RSC_URL", world.coordinators.url()).env("RSC_TOKEN", world.coordinators.token());
    command.env("RSC_REDIS", &world.redis_url).env("DATABASE_URL", url);
    let example = sandbox.spawn("example", command).unwrap();
    let status = in_time(example.wait()).await.unwrap();
    let log = example.log();
    assert!(
        status.success() && log.contains("a worker crashed") && log.contains("skipped a repeat"),
        "{log}"
    );
    // A killed server would leave its shared memory behind.
    server.interrupt().await.unwrap();
}
