//! Opens a handle when awaited, so that options can be given first and need not be.

use std::fmt;

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::keys::check_name;
use crate::log::{Log, Spec};
use crate::toolkit::Toolkit;

/// A handle that is about to be opened. Await it.
#[must_use = "nothing is opened until this is awaited"]
pub struct Open<T> {
    toolkit: Toolkit,
    name: String,
    spec: Result<Spec>,
    start: fn(Toolkit, Log) -> BoxFuture<'static, Result<T>>,
}

impl<T> Open<T> {
    pub(crate) fn new(
        toolkit: &Toolkit,
        name: &str,
        spec: Spec,
        start: fn(Toolkit, Log) -> BoxFuture<'static, Result<T>>,
    ) -> Self {
        Self {
            toolkit: toolkit.clone(),
            name: name.to_owned(),
            spec: check_name("name", name).map(|()| spec),
            start,
        }
    }

    /// Sets an option. One that is not valid fails the open.
    pub(crate) fn with(self, option: impl FnOnce(Spec) -> Result<Spec>) -> Self {
        Self { spec: self.spec.and_then(option), ..self }
    }
}

impl<T: 'static> IntoFuture for Open<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let log = Log::new(&self.toolkit.namespace, &self.name, None, self.spec?);
            log.open().await?;
            (self.start)(self.toolkit, log).await
        })
    }
}

impl<T> fmt::Debug for Open<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Open").field("name", &self.name).finish_non_exhaustive()
    }
}
