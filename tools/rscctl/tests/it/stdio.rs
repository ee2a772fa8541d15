//! Standard input and output that another program has made non-blocking.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rsc_testkit::eventually;
use tokio::process::Child;

use crate::world::{World, numbered, numbers, wait_for};

fn make_non_blocking(file: impl AsFd) {
    fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
}

/// Waits until one of the child's threads waits in `poll`, as it must where its pipe is not ready. On a kernel that
/// does not tell, a few seconds have to do.
async fn until_waiting(child: &mut Child) {
    let threads = format!("/proc/{}/task", child.id().unwrap());
    let waits = eventually("rscctl to wait for its pipe", async || {
        let waits_in = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("wchan")).ok();
        let mut places = std::fs::read_dir(&threads).unwrap().flatten().filter_map(waits_in);
        places.any(|it| it.contains("poll_schedule") || it.contains("sys_poll"))
            || child.try_wait().unwrap().is_some()
    });
    let _ = tokio::time::timeout(std::time::Duration::from_secs(5), waits).await;
}

/// A non-blocking pipe with no room left, and how many bytes are in it.
fn full_pipe() -> (PipeReader, PipeWriter, usize) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    make_non_blocking(&writer);
    let filled = std::iter::from_fn(|| writer.write(&[0; 4096]).ok()).sum();
    (reader, writer, filled)
}

#[tokio::test]
async fn a_non_blocking_input_that_is_still_empty_is_waited_for() {
    let world = World::with_stream("--shards 1").await;
    for (line, input, told) in [
        ("produce s", "a\nb\n", "Stored 2 records"),
        ("events publish news tick --namespace shop", "1\n", "Published 1 event"),
        ("apply -", "stream = [{ name = 't', shards = 1 }]", "Made 1 change"),
        ("user add ada --role READ --password-stdin", "secret\n", "ada"),
    ] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        make_non_blocking(&reader);
        let mut child = world.command(line).stdin(reader).spawn().unwrap();
        until_waiting(&mut child).await;
        let _ = writer.write_all(input.as_bytes());
        drop(writer);
        assert!(wait_for(child).await.ok().contains(told), "{line}");
    }
}

#[tokio::test]
async fn a_non_blocking_output_that_is_full_is_waited_for() {
    let world = World::with_stream("--shards 1").await;
    world.run("group create s h").await.ok();
    world.produce(0..20).await;
    let output_of = async |line: &str, more: &[&str]| {
        let (mut reader, writer, filled) = full_pipe();
        let mut child = world.command(line).args(more).stdout(writer).spawn().unwrap();
        until_waiting(&mut child).await;
        let read = tokio::task::spawn_blocking(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text.split_off(filled))
        });
        wait_for(child).await.ok();
        read.await.unwrap().unwrap()
    };
    assert!(output_of("stream list", &[]).await.starts_with("STREAM"));
    assert!(output_of("completions bash", &[]).await.contains("complete -F"));
    assert_eq!(numbers(&output_of("consume s -g g --max 20", &[]).await), Vec::from_iter(0..20));
    let printed = output_of("consume s -g h --idle-exit 200ms --max-attempts 1 --exec", &["cat; echo"]).await;
    assert_eq!(printed, numbered(0..20));
}
