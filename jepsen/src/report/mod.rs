//! Tells a verdict to people: as text, and as one HTML page that needs no other file.
//!
//! A history may come from anywhere, so all of its text is escaped for where it goes.

mod charts;
mod page;
mod svg;
mod text;

pub(crate) use self::page::html;
pub(crate) use self::text::{last_line, text};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Verdict;
    use crate::check::builder::{A, Builder};
    use crate::check::index::Index;
    use crate::history::{History, Kind};

    #[test]
    fn a_historys_text_stays_text() {
        let hostile = || String::from("<script>\"&\x1b[2J");
        let mut builder = Builder::new();
        builder.harness(Kind::Stream { name: hostile(), trims: false });
        builder.harness(Kind::Group { stream: hostile(), name: hostile() });
        builder.harness(Kind::Injected { attempt: 1, fault: hostile() });
        builder.harness(Kind::Held { attempt: 1, proof: hostile() });
        builder.harness(Kind::Crashed { name: hostile(), log: hostile() });
        builder.harness(Kind::Aborted { why: hostile() });
        let (grant, record) = (builder.assign(A, 0, 1), builder.store(0));
        builder.handle(A, grant, record);
        let mut history = builder.history();
        history.header.command = hostile();

        let index = Index::of(&history.events);
        let verdict = Verdict::of(&history, &index);
        let page = html(&history, &index, &verdict);
        assert!(page.contains("&lt;script&gt;&quot;&amp;") && !page.contains("<script"));
        assert!(!text(&history, &index, &verdict).contains('\x1b'));
    }

    #[test]
    fn an_empty_history_has_a_page() {
        let (history, index) = (History::default(), Index::default());
        let page = html(&history, &index, &Verdict::of(&history, &index));
        assert!(page.contains("proves nothing") && !page.contains("NaN"));
    }
}
