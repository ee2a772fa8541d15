//! The harness's own clients of the coordinators.
//!
//! A client keeps to the cluster that it first met, so a restore needs new ones. The old stay, as calls may be
//! under way on them.

use std::cell::OnceCell;

use anyhow::Result;
use futures_util::future::try_join_all;
use rsc::Admin;
use rsc_testkit::{Coordinators, retry};

use super::World;
use crate::bounds::ASK;

pub(super) struct Admins {
    any: Admin,
    each: Vec<Admin>,
    next: OnceCell<Box<Admins>>,
}

impl Admins {
    pub(super) async fn connect(coordinators: &Coordinators) -> Result<Self> {
        let connect = async |urls: String| {
            let builder = rsc::Client::builder(urls).token(coordinators.token()).timeout(ASK).seeds_only();
            anyhow::Ok(retry("a coordinator", || builder.clone().connect()).await?.admin())
        };
        let each = try_join_all(coordinators.urls().into_iter().map(connect)).await?;
        Ok(Self { any: connect(coordinators.url()).await?, each, next: OnceCell::new() })
    }

    fn latest(&self) -> &Self {
        self.next.get().map_or(self, |next| next.latest())
    }
}

impl World {
    /// Reaches any coordinator.
    pub(crate) fn admin(&self) -> &Admin {
        &self.admins.latest().any
    }

    /// Each reaches one coordinator alone, in the order of their ids.
    pub(crate) fn node_admins(&self) -> &[Admin] {
        &self.admins.latest().each
    }

    /// Turns to the cluster that a restore has made.
    pub(crate) async fn reconnect(&self) -> Result<()> {
        let admins = Admins::connect(&self.coordinators).await?;
        self.admins.latest().next.get_or_init(|| Box::new(admins));
        Ok(())
    }
}
