use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use rsc_testkit::{Port, Redis, Sandbox, eventually, eventually_some};
use tokio::net::TcpStream;

#[tokio::test]
async fn dropping_a_server_ends_it_and_removes_its_directory() {
    let redis = Redis::start().await.unwrap();
    let address = redis.address();
    let (_, directory): (String, String) = redis.call(&["CONFIG", "GET", "dir"]).await.unwrap();
    assert!(Path::new(&directory).exists());
    redis.freeze();
    drop(redis);
    assert!(!Path::new(&directory).parent().unwrap().exists());
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn a_server_outlives_the_thread_that_started_it() {
    let start = || tokio::runtime::Runtime::new().unwrap().block_on(Redis::start()).unwrap();
    let redis = std::thread::spawn(start).join().unwrap();
    assert_eq!(redis.call::<String>(&["PING"]).await.unwrap(), "PONG");
}

/// Runs twice: as the test, and as the owner that the test kills.
#[tokio::test]
async fn killing_the_owner_leaves_nothing_behind() {
    if std::env::var_os("BE_THE_OWNER").is_some() {
        let redis = Redis::start().await.unwrap();
        let (_, directory): (String, String) = redis.call(&["CONFIG", "GET", "dir"]).await.unwrap();
        println!("\nowning {} {directory};", redis.address());
        return std::future::pending().await;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["killing_the_owner_leaves_nothing_behind", "--nocapture"]).env("BE_THE_OWNER", "1");
    let owner = Sandbox::new().unwrap().spawn("owner", command).unwrap();
    let (address, directory) = eventually_some("the owner's Redis", async || {
        let log = owner.log();
        let (address, directory) = log.split_once("owning ")?.1.split_once(';')?.0.split_once(' ')?;
        Some((address.to_owned(), directory.to_owned()))
    })
    .await;
    assert!(TcpStream::connect(&address).await.is_ok());

    owner.kill();
    eventually("Redis to end", async || TcpStream::connect(&address).await.is_err()).await;
    eventually("the directory to go", async || !Path::new(&directory).parent().unwrap().exists()).await;
}

#[test]
fn reserved_ports_are_distinct() {
    // Enough that random picks alone would collide almost surely.
    let ports: Vec<_> = (0..500).map(|_| Port::reserve().unwrap()).collect();
    assert_eq!(ports.iter().map(Port::number).collect::<HashSet<_>>().len(), ports.len());
}
