//! Checks that nothing in the repository points to a page or a heading that does not exist.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use walkdir::WalkDir;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// The path and the content of each text file, apart from what tools generate.
fn text_files(root: &Path) -> impl Iterator<Item = (PathBuf, String)> + use<> {
    let generated = [".git", ".terraform", "jepsen-runs", "node_modules", "target"];
    let entries = WalkDir::new(root).into_iter();
    let entries = entries.filter_entry(move |entry| !generated.iter().any(|name| entry.file_name() == *name));
    entries.map(|entry| entry.unwrap().into_path()).filter_map(|path| {
        let text = fs::read_to_string(&path).ok()?;
        Some((path, text))
    })
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn parse(page: &str) -> Parser<'_> {
    Parser::new_ext(page, Options::ENABLE_TABLES)
}

/// The targets of a page's relative links and images.
fn links(page: &str) -> Vec<String> {
    let targets = parse(page).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    });
    targets.filter(|target| !target.contains("://")).collect()
}

/// The paths of pages that a text mentions, with their anchors. They count from the repository's root.
fn mentions(text: &str) -> Vec<String> {
    let paths = text.match_indices("docs/").filter_map(|(start, _)| {
        let mut words = text[start..].split(|it: char| !it.is_ascii_alphanumeric() && !"/.#_-".contains(it));
        Some(words.next()?.trim_end_matches('.'))
    });
    paths.filter(|path| path.contains(".md")).map(String::from).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> HashSet<String> {
    let (mut anchors, mut text) = (HashSet::new(), String::new());
    for event in parse(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text += &part,
            Event::End(TagEnd::Heading(_)) => {
                let mut slug = text.to_lowercase().replace(' ', "-");
                slug.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
                let mut candidates = [slug.clone()].into_iter().chain((1..).map(|n| format!("{slug}-{n}")));
                anchors.insert(candidates.find(|anchor| !anchors.contains(anchor)).unwrap());
            }
            _ => {}
        }
    }
    anchors
}

/// Whether `target` exists. It is relative to `directory`, and a bare anchor refers to `file`.
fn resolves(target: &str, file: &Path, directory: &Path) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if path.is_empty() { file.to_owned() } else { directory.join(path) };
    match anchor {
        "" => path.exists(),
        _ => fs::read_to_string(path).is_ok_and(|page| anchors(&page).contains(anchor)),
    }
}

/// Each link of a page, and each mention in any file, that leads nowhere.
fn broken_references(root: &Path) -> Vec<String> {
    let mut broken = Vec::new();
    for (file, text) in text_files(root) {
        let links = if is_page(&file) { links(&text) } else { Vec::new() };
        for (targets, directory) in [(links, file.parent().unwrap()), (mentions(&text), root)] {
            let targets = targets.into_iter().filter(|target| !resolves(target, &file, directory));
            let name = file.strip_prefix(root).unwrap().display();
            broken.extend(targets.map(|target| format!("{name}: {target}")));
        }
    }
    broken.sort();
    broken
}

#[test]
fn every_link_and_every_mention_of_a_page_resolves() {
    let broken = broken_references(&repository());
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn missing_files_and_headings_are_found() {
    // Spelt in parts, or the check of the repository would find these mentions here.
    let docs = "docs";
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| fs::write(root.path().join(path), text).unwrap();
    fs::create_dir(root.path().join(docs)).unwrap();
    write(&format!("{docs}/a.md"), "# 2. The `x`, again\n# Same\n# Same\n[ok](#same-1) [bad](#same-2)");
    write(
        "b.md",
        &format!("| Table |\n|---|\n| [ok]({docs}/a.md#2-the-x-again) ![bad](c.png) `[code](d)` |"),
    );
    write("e.rs", &format!("// See {docs}/a.md. Or `{docs}/a.md#other`, or \"{docs}/f.md\"."));
    let expected = [
        "b.md: c.png".into(),
        format!("{docs}/a.md: #same-2"),
        format!("e.rs: {docs}/a.md#other"),
        format!("e.rs: {docs}/f.md"),
    ];
    assert_eq!(broken_references(root.path()), expected);
}

#[test]
fn the_index_lists_every_page() {
    let docs = repository().join("docs");
    let index = docs.join("README.md");
    let listed =
        HashSet::<_>::from_iter(links(&fs::read_to_string(&index).unwrap()).iter().map(|it| docs.join(it)));
    let pages = text_files(&docs).map(|(path, _)| path).filter(|path| is_page(path) && *path != index);
    let missing = Vec::from_iter(pages.filter(|page| !listed.contains(page)));
    assert!(missing.is_empty(), "the index lacks {missing:?}");
}

/// A Rust block without its language would not be compiled.
#[test]
fn every_code_block_names_its_language() {
    let is_unnamed = |event: Event| match event {
        Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => language.is_empty(),
        event => event == Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
    };
    let files = text_files(&repository()).filter(|(path, text)| is_page(path) && parse(text).any(is_unnamed));
    let pages = Vec::from_iter(files.map(|(path, _)| path));
    assert!(pages.is_empty(), "a code block has no language in {pages:?}");
}
