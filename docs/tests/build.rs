//! Extracts the Rust blocks of the manual, so that a new page or example is tested without being listed.
//!
//! It writes `doctests.rs`, with one doctest for each block, and the programs of the tutorial and of the README.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use walkdir::WalkDir;

/// The pages whose first block is a whole program, each with the file that its example includes.
const EXAMPLES: [(&str, &str); 2] = [("docs/tutorial.md", "tutorial.rs"), ("./README.md", "hello.rs")];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    env::set_current_dir("../..")?;
    println!("cargo::rerun-if-changed=..");

    let mut doctests = String::new();
    for entry in WalkDir::new(".").max_depth(1).into_iter().chain(WalkDir::new("docs")) {
        let page = entry?.into_path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        println!("cargo::rerun-if-changed=../../{}", page.display());
        let blocks = rust_blocks(&fs::read_to_string(&page)?);
        for (line, code) in &blocks {
            writeln!(doctests, "#[doc = {:?}] mod {}_line_{line} {{}}", doctest(code), module_name(&page))?;
        }
        if let Some((_, example)) = EXAMPLES.iter().find(|(source, _)| page == Path::new(source)) {
            let (_, program) = blocks.first().ok_or(format!("{} has no program", page.display()))?;
            fs::write(out.join(example), program)?;
        }
    }
    Ok(fs::write(out.join("doctests.rs"), doctests)?)
}

/// The first line and the code of each block. Attributes such as `ignore` have no effect.
fn rust_blocks(page: &str) -> Vec<(usize, String)> {
    let mut events = Parser::new(page).into_offset_iter();
    let mut blocks = Vec::new();
    while let Some((event, span)) = events.next() {
        if matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if info.starts_with("rust"))
        {
            let code = events.by_ref().map_while(|(event, _)| match event {
                Event::Text(text) => Some(text.into_string()),
                _ => None,
            });
            blocks.push((page[..span.start].lines().count() + 1, code.collect()));
        }
    }
    blocks
}

/// A block that holds tests is run. Any other would need a cluster, and is only compiled.
fn doctest(code: &str) -> String {
    let mode = if code.contains("test]") { "test_harness" } else { "no_run" };
    format!("```{mode}\nuse rsc_docs::*;\n{code}```")
}

/// Names the page in a failure: `docs_guides_dead_letters` for `docs/guides/dead-letters.md`.
fn module_name(page: &Path) -> String {
    let name = page.with_extension("").to_string_lossy().to_lowercase();
    name.trim_start_matches("./").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}
