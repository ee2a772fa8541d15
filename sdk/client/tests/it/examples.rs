//! The examples that keep totals find them exact, through kills and reshards.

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

/// Runs an example to its success, and returns what it printed.
async fn run_example(sandbox: &Sandbox, world: &World, name: &str, database: &str) -> String {
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(program.exists(), "run `cargo build --workspace --examples` first");
    let mut command = Command::new(program);
    command.env("RSC_URL", world.coordinators.url()).env("RSC_TOKEN", world.coordinators.token());
    command.env("RSC_REDIS", &world.redis_url).env("DATABASE_URL", database);
    let example = sandbox.spawn("example", command).unwrap();
    let status = in_time(example.wait()).await.unwrap();
    assert!(status.success(), "{}", example.log());
    example.log()
}

#[tokio::test]
async fn totals_in_postgres_stay_exact_though_there_were_repeats() {
    let sandbox = Sandbox::new().unwrap();
    let (world, (server, url)) = tokio::join!(World::start(Kind::Standalone, 1), start_postgres(&sandbox));
    let log = run_example(&sandbox, &world, "postgres", &url).await;
    assert!(log.contains("a worker crashed") && log.contains("skipped a repeat"), "{log}");
    // A killed server would leave its shared memory behind.
    server.interrupt().await.unwrap();
}

#[tokio::test]
async fn totals_behind_a_killed_import_and_a_killed_stage_are_exact() {
    let log =
        run_example(&Sandbox::new().unwrap(), &World::start(Kind::Standalone, 1).await, "pipeline", "").await;
    assert!(log.contains("the totals of all 220 airports are exact"), "{log}");
}
