//! Figures for live views. They come from the leader's memory, so polling them costs Redis nothing.

use rsc_protocol::http::{GroupDetail, Overview, StreamDetail};
use rsc_protocol::{GroupName, StreamName};

use super::handle::Admin;
use crate::error::Result;
use crate::transport::request::Request;

fn request(path: &[&str], points: usize) -> Request {
    Request::new(&[&["monitoring"], path].concat()).query(format!("points={points}"))
}

impl Admin {
    /// Every stream that the user may read, with its groups, their rates and lag, and why they are not
    /// moving. Each has the last `points` points of its history, which are 5 s apart; 120 are kept.
    pub async fn overview(&self, points: usize) -> Result<Overview> {
        self.coordinators.call(&request(&["overview"], points)).await
    }

    /// The same for one stream, with its shards.
    pub async fn stream_detail(&self, stream: &str, points: usize) -> Result<StreamDetail> {
        let stream: StreamName = stream.parse()?;
        self.coordinators.call(&request(&["streams", stream.as_str()], points)).await
    }

    /// The same for one group, with its members and each shard's owner, primary and lag.
    pub async fn group_detail(&self, stream: &str, group: &str, points: usize) -> Result<GroupDetail> {
        let (stream, group): (StreamName, GroupName) = (stream.parse()?, group.parse()?);
        let path = ["streams", stream.as_str(), "groups", group.as_str(), "shards"];
        self.coordinators.call(&request(&path, points)).await
    }
}
