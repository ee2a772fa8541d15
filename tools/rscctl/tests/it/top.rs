//! `rscctl top`, in print and in a real terminal, which tmux provides.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rsc_testkit::{Process, eventually, eventually_ok};

use crate::world::{RSCCTL, World};

struct Tmux<'a> {
    world: &'a World,
    _server: Process,
}

impl<'a> Tmux<'a> {
    /// A shell that runs `top` twice, and tells after each run how it ended and what it left behind.
    async fn start(world: &'a World) -> Self {
        let mut server = Command::new("tmux");
        server
            .args(["-D", "-u", "-f", "/dev/null", "-S"])
            .arg(world.path("tmux"))
            .current_dir(world.path(""));
        server.env("RSC_URL", world.coordinators.url()).env("RSC_TOKEN", world.coordinators.token());
        let tmux = Self { world, _server: world.sandbox.spawn("tmux", server).unwrap() };
        let script = r#"modes=$(stty -g); for run in first second; do
            sh -c 'echo $$ >"$1"; exec "$0" top --interval 200ms' "$0" "$1"
            echo "$run ended with $?"; [ "$(stty -g)" = "$modes" ] && echo "$run restored"; read -r _
        done"#;
        let pid = world.path("pid");
        let session =
            ["new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script, RSCCTL, pid.to_str().unwrap()];
        eventually("tmux to listen", async || tmux.run(&session).is_some()).await;
        tmux
    }

    fn run(&self, args: &[&str]) -> Option<String> {
        let output = Command::new("tmux")
            .args(["-N", "-u", "-S"])
            .arg(self.world.path("tmux"))
            .args(args)
            .output()
            .unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    /// Presses `keys`, and waits for a screen with all of `parts`.
    async fn shows(&self, keys: &[&str], parts: &[&str]) -> String {
        self.run(&[&["send-keys"], keys].concat()).unwrap();
        eventually_ok(&format!("{parts:?} on the screen"), async || {
            let screen = self.run(&["capture-pane", "-p"]).unwrap();
            if parts.iter().all(|part| screen.contains(part)) { Ok(screen) } else { Err(screen) }
        })
        .await
    }

    async fn is_restored(&self, keys: &[&str], run: &str) {
        self.shows(keys, &[&format!("{run} ended with 0\n{run} restored")]).await;
        assert_eq!(self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]).unwrap(), "0 1\n");
    }
}

#[tokio::test]
async fn it_leads_to_the_stuck_record_outlives_the_leader_and_gives_the_terminal_back() {
    let world = World::start(3).await;
    assert_eq!(world.run("top").await.ok(), "0 streams, 0 groups, 0 held up\n");
    let file = "stream = [
        { name = 'calm', shards = 1, group = [{ name = 'idle' }] },
        { name = 's', shards = 2, group = [{ name = 'absent' }, { name = 'stuck' }] },
    ]";
    world.feed("apply -", file).await.ok();
    world.produce(0..50).await;
    let mut consumer = world.command("consume s --group stuck --member-id worker\u{202e}1 --exec");
    let _consumer = consumer
        .arg(r"printf 'bad\033[2Jnews' >&2; exit 1")
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();

    let printed = eventually_ok("the stuck record", async || {
        let printed = world.run("top").await.ok();
        let known = printed.contains("stuck record") && printed.matches(" 50 ").count() == 3;
        if known { Ok(printed) } else { Err(printed) }
    })
    .await;
    let names = Vec::from_iter(printed.lines().filter_map(|line| line.split_whitespace().next()));
    assert_eq!(
        names[..9],
        ["2", "STREAM", "s", "calm", "GROUP", "s/stuck", "s/absent", "calm/idle", "Held"],
        "{printed}"
    );
    assert!(printed.contains("news") && !printed.contains(['\x1b', '\u{202e}']), "{printed}");
    let json = world.run("top s --json").await.json();
    assert_eq!(json["streams"][0]["groups"][0]["consumerGroup"], "stuck");
    assert_eq!(world.run("top s stuck --json").await.json()["group"]["lag"], 50);
    world.run("top s nobody").await.fails_with("has no group `nobody`");

    let tmux = Tmux::start(&world).await;
    tmux.shows(&[], &["2 streams, 3 groups, 2 held up", "stuck record", "news"]).await;
    tmux.shows(&["Enter"], &["s/stuck  stuck record, lag 50", "OWNER", r"worker\u202e1", "news"]).await;
    tmux.shows(&["Escape"], &["calm/idle"]).await;

    world.coordinators.leader().await.unwrap().kill();
    world.produce(50..77).await;
    eventually("the new leader and its figures", async || {
        let leader = format!("leader {}", world.coordinators.leader().await.unwrap().id());
        tmux.shows(&[], &[" 77 "]).await.contains(&leader)
    })
    .await;
    tmux.is_restored(&["q"], "first").await;

    tmux.shows(&["Enter"], &["calm/idle"]).await;
    let pid = std::fs::read_to_string(world.path("pid")).unwrap().trim().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGTERM).unwrap();
    tmux.is_restored(&[], "second").await;
}
