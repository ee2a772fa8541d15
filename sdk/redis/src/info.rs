//! Reads a reply to `INFO`.

pub(crate) struct Info(pub String);

impl Info {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    /// 0 if the server does not say.
    pub(crate) fn number(&self, name: &str) -> u64 {
        self.get(name).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// The values of `slave0`, `slave1` and so on.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| {
            let (index, value) = line.strip_prefix("slave")?.split_once(':')?;
            index.parse::<u32>().is_ok().then_some(value)
        })
    }
}

/// One subfield of a value such as `state=online,offset=42`.
pub(crate) fn subfield<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value.split(',').find_map(|subfield| subfield.strip_prefix(name)?.strip_prefix('='))
}

/// Like [`subfield`], parsed as a number. 0 if it is missing.
pub(crate) fn numeric_subfield(value: &str, name: &str) -> u64 {
    subfield(value, name).and_then(|text| text.parse().ok()).unwrap_or(0)
}
