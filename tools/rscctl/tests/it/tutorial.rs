//! Follows `docs/tutorial.md` and the README as a reader would, in Rust: runs each `sh` block, and expects each
//! `text` block.
//!
//! A `text` block right after a command is that command's output. Any other is further output of the program
//! that was started last. In both, `…` matches any text, and the width of columns does not matter.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use rsc_testkit::{Process, Sandbox, eventually_ok};

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
const README: &str = include_str!("../../../../README.md");
/// The commands that run until Ctrl-C.
const SERVICES: [&str; 2] = ["rscctl dev", "cargo run"];
/// Commands that only look. They show figures that are a few seconds old, so they may be repeated.
const VIEWS: [&str; 3] = ["rscctl top", "rscctl group held", "curl"];
/// Stands in for the commands that would compile for minutes, since `cargo test` has built their programs.
const CARGO: &str = r#"cargo() {
    case $1 in
        install) for path; do :; done; test -f "$path/Cargo.toml" ;;
        run) exec "$BUILT/examples/${3:-tutorial}" ;;
        *) "$REAL_CARGO" --offline "$@" ;;
    esac
}"#;

/// The reader's terminals, all open in a clone of the repository.
struct Terminals {
    services: Vec<Process>,
    sandbox: Sandbox,
}

impl Terminals {
    fn open() -> Self {
        let sandbox = Sandbox::new().unwrap();
        let clone = sandbox.path().join("clone");
        fs::create_dir(&clone).unwrap();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap().map(Result::unwrap)
        {
            symlink(entry.path(), clone.join(entry.file_name())).unwrap();
        }
        Self { services: Vec::new(), sandbox }
    }

    /// Starts `script` in a shell into which the `export` lines of `rscctl dev` were pasted.
    fn start(&self, name: &str, script: &str) -> Process {
        let built = Path::new(env!("CARGO_BIN_EXE_rscctl")).parent().unwrap();
        assert!(built.join("examples/tutorial").exists(), "run `cargo build -p rsc-docs --examples` first");
        let printed = self.services.first().map(Process::log).unwrap_or_default();
        let exports = Vec::from_iter(printed.lines().filter(|line| line.starts_with("export "))).join("\n");
        let path = format!("{}:{}", built.display(), std::env::var("PATH").unwrap());

        let mut shell = Command::new("sh");
        shell
            .arg("-ec")
            .arg(format!("{CARGO}\n{exports}\n{script}"))
            .current_dir(self.sandbox.path().join("clone"));
        shell.env("PATH", path).env("BUILT", built).env("REAL_CARGO", env!("CARGO")).env("no_proxy", "*");
        self.sandbox.spawn(name, shell).unwrap()
    }

    /// Runs `script` to its end. If the page shows its output, every line must match.
    async fn run(&self, script: &str, shown: Option<&str>) -> anyhow::Result<()> {
        let process = self.start(&format!("command-{}", fastrand::u64(..)), script);
        let (status, output) = (process.wait().await?, process.log());
        ensure!(status.success(), "{script}failed with {status}:\n{output}");
        // Unlike a reader, this can reshard in the 50 ms before the consumer commits, and be told of a backlog.
        let lines = || output.lines().filter(|line| !line.starts_with("note: new records wait"));
        let is_shown = |shown: &str| {
            shown.lines().count() == lines().count()
                && shown.lines().zip(lines()).all(|(shown, line)| line_matches(shown, line))
        };
        ensure!(shown.is_none_or(is_shown), "{script}printed what the page does not show:\n{output}");
        Ok(())
    }

    /// Waits until the latest service has printed each line of `shown`. Shards interleave, so any order will do.
    async fn expect(&self, shown: &str) {
        let service = self.services.last().unwrap();
        eventually_ok(shown, async || {
            let output = service.log();
            let is_printed = |shown| output.lines().any(|line| line_matches(shown, line));
            if shown.lines().all(is_printed) { Ok(()) } else { Err(output) }
        })
        .await;
    }

    /// Presses Ctrl-C in each, the latest first.
    async fn close(self) {
        for service in self.services.iter().rev() {
            assert!(service.interrupt().await.unwrap().success(), "{}", service.log());
        }
    }
}

/// The language and the content of each block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap())
}

fn line_matches(shown: &str, line: &str) -> bool {
    let [shown, line] = [shown, line].map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let Some((start, rest)) = shown.split_once('…') else { return shown == line };
    let (middle, end) = rest.rsplit_once('…').unwrap_or(("", rest));
    let between = line.strip_prefix(start).and_then(|line| line.strip_suffix(end));
    between.and_then(|it| middle.split('…').try_fold(it, |it, part| Some(it.split_once(part)?.1))).is_some()
}

#[test]
fn only_an_ellipsis_matches_other_text() {
    assert!(line_matches("a  … c … e", "a b c d d e"));
    for line in ["x b c d e", "a b x d e", "a b c d x", "a b c d e x"] {
        assert!(!line_matches("a … c … e", line), "{line}");
    }
    assert!(!line_matches("a", "a b"));
}

#[tokio::test]
async fn the_tutorial_prints_what_its_page_shows() {
    let mut terminals = Terminals::open();
    // The tests of those clients run their programs.
    let is_for_rust = |section: &&str| !section.starts_with("In Python") && !section.starts_with("In Java");
    let mut blocks = PAGE.split("\n### ").filter(is_for_rust).flat_map(blocks).peekable();
    while let Some((language, code)) = blocks.next() {
        match language {
            "sh" if SERVICES.contains(&code.trim()) => {
                // The program must replace its shell, to get the Ctrl-C.
                let service = terminals.start(code.trim(), &code.replace("rscctl", "exec rscctl"));
                terminals.services.push(service);
            }
            "sh" => {
                let shown = blocks.next_if(|(language, _)| *language == "text").map(|(_, text)| text);
                if VIEWS.iter().any(|view| code.starts_with(view)) {
                    eventually_ok(code, async || terminals.run(code, shown).await).await;
                } else {
                    terminals.run(code, shown).await.unwrap();
                }
            }
            "text" => terminals.expect(code).await,
            // The crate `rsc-docs` builds this block as its example `tutorial`.
            "rust" => {}
            other => panic!("the test cannot follow a block in `{other}`"),
        }
    }

    assert_eq!(terminals.services.len(), SERVICES.len());
    terminals.close().await;
}

#[tokio::test]
async fn the_program_of_the_readme_gets_its_record() {
    let mut terminals = Terminals::open();
    terminals.services.push(terminals.start("cluster", "exec rscctl dev"));
    terminals.expect("export RSC_REDIS=…").await;
    let (_, create) = blocks(README).find(|(_, code)| code.starts_with("rscctl stream create")).unwrap();
    terminals.run(create, None).await.unwrap();
    let run = README.split('`').find(|it| it.starts_with("cargo run")).unwrap();
    terminals.services.push(terminals.start("program", run));
    terminals.expect("tea for ada").await;
    terminals.close().await;
}
