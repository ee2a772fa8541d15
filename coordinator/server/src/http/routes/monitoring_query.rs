//! What the monitoring routes ask of the sample. A blank value is an absent one, which is how Grafana sends a variable
//! that is not set.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rsc_protocol::{GroupName, StreamName};
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::error::{Error, Result};
use crate::http::reply::Reply;
use crate::http::request::ApiRequest;
use crate::leader::{GroupSample, Sample, StreamSample};
use crate::limits;
use crate::service::{Caller, LeaderContext};

pub(super) fn blank<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let text = String::deserialize(deserializer)?;
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(de::Error::custom)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Window {
    /// Rows to leave out at the start.
    #[serde(default, deserialize_with = "blank")]
    offset: Option<usize>,
    /// The most rows: all when absent. A reply of more than 100,000 is refused, and never cut short.
    #[serde(default, deserialize_with = "blank")]
    limit: Option<usize>,
}

impl Window {
    pub(super) fn cut<T>(&self, rows: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        let most = self.limit.unwrap_or(usize::MAX).min(limits::ROWS + 1);
        let page = Vec::from_iter(rows.into_iter().skip(self.offset.unwrap_or(0)).take(most));
        if page.len() > limits::ROWS {
            return Err(Error::invalid(format!(
                "the reply would have more than {} rows; name a stream or group, or page with `offset` and `limit`",
                limits::ROWS
            )));
        }
        Ok(page)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Only this stream. One that does not exist, or that the caller may not read, has no rows.
    #[serde(default, deserialize_with = "blank")]
    pub(super) stream_prefix: Option<StreamName>,
    /// Only groups of this name.
    #[serde(default, deserialize_with = "blank")]
    pub(super) consumer_group: Option<GroupName>,
}

impl Filter {
    pub(super) fn streams<'a>(&self, caller: &Caller, sample: &'a Sample) -> Vec<&'a StreamSample> {
        let is_wanted =
            |name| self.stream_prefix.as_ref().is_none_or(|it| it == name) && caller.may_read(name);
        sample.streams.iter().filter(|(name, _)| is_wanted(name)).map(|(_, stream)| stream).collect()
    }

    pub(super) fn groups(&self, caller: &Caller, sample: &Sample) -> Result<Vec<Arc<GroupSample>>> {
        let mut groups = Vec::new();
        for stream in self.streams(caller, sample) {
            match &self.consumer_group {
                Some(name) => groups.extend(stream.find(name)?),
                None => groups.extend(stream.groups()?),
            }
        }
        Ok(groups)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Key {
    /// A record's key, as text.
    #[param(example = "customer-42")]
    key: Option<String>,
    /// Or its bytes, in base64.
    key_base64: Option<String>,
}

impl Key {
    /// Spaces are part of a key, so only an empty one is blank.
    pub(super) fn without_blanks(self) -> Self {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        Self { key: given(self.key), key_base64: given(self.key_base64) }
    }

    pub(super) fn bytes(self) -> Result<Option<Vec<u8>>> {
        match (self.key, self.key_base64) {
            (key, None) => Ok(key.map(String::into_bytes)),
            // A bare `+` in a query arrives as a space.
            (None, Some(text)) => (BASE64_STANDARD.decode(text.replace(' ', "+")).map(Some))
                .map_err(|error| Error::invalid(format!("keyBase64 is not base64: {error}"))),
            (Some(_), Some(_)) => Err(Error::invalid("give either `key` or `keyBase64`")),
        }
    }
}

/// Answers with a view of the leader's sample.
pub(super) async fn sampled<T: Serialize>(
    req: &ApiRequest,
    view: impl Fn(&Sample, &LeaderContext) -> Result<T>,
) -> Result<Reply> {
    req.at_leader(async |cx| {
        let sample = cx.leadership.sample(cx.deadline).await?;
        cx.leadership.monitor.render(|| Reply::ok(&view(&sample, &cx)?)).await
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_whole_or_refused_unless_a_page_was_asked_for() {
        let cut = |offset, limit, rows| Window { offset, limit }.cut(0..rows).map(|page| page.len());
        assert_eq!(cut(None, None, limits::ROWS).unwrap(), limits::ROWS);
        for limit in [None, Some(usize::MAX)] {
            assert!(cut(None, limit, limits::ROWS + 1).unwrap_err().to_string().contains("`offset`"));
        }
        assert_eq!(cut(Some(limits::ROWS), Some(5), limits::ROWS + 1).unwrap(), 1);
    }
}
