//! The harness's own clients of the coordinators.
//!
//! A client keeps to the cluster that it first met, so a restore needs new ones. The old stay, as calls may be
//! under way on them.

use std::cell::OnceCell;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc::Admin;
use rsc_testkit::{Coordinators, retry};

use crate::limits::ADMIN_TIMEOUT;

pub(super) struct Admins {
    pub(super) any: Admin,
    pub(super) each: Vec<Admin>,
    pub(super) next: OnceCell<Box<Admins>>,
}

impl Admins {
    pub(super) async fn connect(coordinators: &Coordinators) -> Result<Self> {
        let connect = async |urls: String| {
            let builder =
                rsc::Client::builder(urls).token(coordinators.token()).timeout(ADMIN_TIMEOUT).seeds_only();
            anyhow::Ok(retry("a coordinator", || builder.clone().connect()).await?.admin())
        };
        let each = try_join_all(coordinators.urls().into_iter().map(connect)).await?;
        Ok(Self { any: connect(coordinators.url()).await?, each, next: OnceCell::new() })
    }

    pub(super) fn latest(&self) -> &Self {
        self.next.get().map_or(self, |next| next.latest())
    }
}
