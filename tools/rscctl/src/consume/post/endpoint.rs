//! Where `--post` sends: the URL and the user's headers. Any of that may be a secret, so no message shows more of it than the
//! URL's origin.

use std::env::{self, VarError};
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
};

use crate::limits::{POST_HEADER_BYTES, POST_IDLE, SECRET_BYTES, SECRET_WORD_BYTES};

const HEADERS_VARIABLE: &str = "RSC_POST_HEADERS";

pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    /// What an answer must not repeat to a log or a dead letter, longest first.
    secrets: Vec<String>,
}

impl Endpoint {
    /// Each of `options` is a `--header`.
    pub(super) fn new(url: &str, options: &[String]) -> Result<Self> {
        let mut url = Url::parse(url).context("--post needs a URL such as http://localhost:9000/orders")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "--post needs a URL that begins with http:// or https://"
        );
        let mut headers = HeaderMap::new();
        match env::var(HEADERS_VARIABLE) {
            Ok(lines) => add_lines(&mut headers, &lines).context(HEADERS_VARIABLE)?,
            Err(VarError::NotPresent) => {}
            Err(VarError::NotUnicode(_)) => bail!("{HEADERS_VARIABLE} is not valid UTF-8"),
        }
        for (number, option) in (1..).zip(options) {
            let added = match option.strip_prefix('@') {
                Some(path) => read(path).and_then(|lines| add_lines(&mut headers, &lines)),
                None => add(&mut headers, option),
            };
            added.with_context(|| format!("--header number {number}"))?;
        }

        let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        if !(user.is_empty() && password.is_empty() || headers.contains_key(AUTHORIZATION)) {
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            add(&mut headers, &format!("{AUTHORIZATION}: Basic {basic}"))?;
        }
        let _ = (url.set_username(""), url.set_password(None));
        let bytes = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        ensure!(
            bytes <= POST_HEADER_BYTES,
            "the headers have {bytes} bytes and the limit is {POST_HEADER_BYTES}"
        );

        let of_url = [url.path(), url.query().unwrap_or_default()].map(|it| [it.into(), decoded(it)]);
        let of_headers = headers.iter().filter(|(name, _)| *name != CONTENT_TYPE);
        let of_headers = of_headers.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let mut secrets =
            Vec::from_iter(of_url.into_iter().flatten().chain(of_headers).chain([user, password]));
        let words = secrets.iter().flat_map(|secret| secret.split(['/', '&', '=', ';', ' ']));
        let long_words =
            Vec::from_iter(words.filter(|word| word.len() >= SECRET_WORD_BYTES).map(String::from));
        secrets.extend(long_words);
        secrets.retain(|secret| secret.len() >= SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self { url, headers, secrets })
    }

    pub(super) fn client(&self, connect_timeout: Duration) -> Result<reqwest::Client> {
        // A redirect would take the record and the secrets elsewhere, or turn the POST into a GET that succeeds. As with the
        // coordinators, HTTP_PROXY is ignored.
        let mut client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(connect_timeout)
            .pool_idle_timeout(POST_IDLE)
            .user_agent(concat!("rscctl/", env!("CARGO_PKG_VERSION")));
        if self.url.scheme() == "http" {
            // Loading the system's roots fails in an image that has none.
            client = client.tls_certs_only([]);
        }
        client.build().context("cannot set up TLS for --post")
    }

    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// An error page often quotes the request.
    pub(super) fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn read(path: &str) -> Result<String> {
    let mut lines = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(POST_HEADER_BYTES as u64 + 1).read_to_string(&mut lines))
        .with_context(|| format!("cannot read {path}"))?;
    ensure!(lines.len() <= POST_HEADER_BYTES, "{path} is over the limit of {POST_HEADER_BYTES} bytes");
    ensure!(!lines.trim().is_empty(), "{path} is empty");
    Ok(lines)
}

fn add_lines(headers: &mut HeaderMap, lines: &str) -> Result<()> {
    let mut lines =
        (1..).zip(lines.trim_start_matches('\u{feff}').lines()).filter(|(_, it)| !it.trim().is_empty());
    lines.try_for_each(|(number, line)| add(headers, line).with_context(|| format!("line {number}")))
}

fn add(headers: &mut HeaderMap, line: &str) -> Result<()> {
    let parts = line.split_once(':').and_then(|(name, value)| {
        Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
    });
    let (name, mut value) = parts.context("expected `Name: value`, without control characters")?;
    let is_ours = name.as_str().starts_with("rsc-") || [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name);
    ensure!(!is_ours, "rscctl sets {name} itself");
    value.set_sensitive(true);
    headers.try_append(name, value).map(drop).map_err(|_| anyhow!("there are too many headers"))
}
