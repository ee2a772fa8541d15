//! Lists and forgets a stream's named producers.

use rsc_protocol::ProducerName;
use rsc_protocol::http::{Change, ProducerForgotten, ProducerStatus, Producers};

use super::handle::Admin;
use crate::error::Result;
use crate::transport::request::Request;

impl Admin {
    /// A stream's named producers, by name.
    pub async fn producers(&self, stream: &str) -> Result<Vec<ProducerStatus>> {
        let request = Request::stream(&stream.parse()?, &["producers"]);
        Ok(self.coordinators.call::<Producers>(&request).await?.producers)
    }

    /// Frees a producer's name, if the stream knows it. Its records stay. A run that has the name stops, and the next
    /// run under it stores its whole input again.
    pub async fn forget_producer(
        &self,
        stream: &str,
        name: &str,
        change: Change,
    ) -> Result<ProducerForgotten> {
        let name: ProducerName = name.parse()?;
        let request = Request::stream(&stream.parse()?, &["producers", name.as_str()]);
        self.coordinators.call(&request.delete(&change)).await
    }
}
