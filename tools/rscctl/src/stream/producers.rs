//! `rscctl stream producers` and `stream forget-producer`.

use anyhow::{Context, Result};
use rsc::{Admin, ProducerName, StreamName};
use serde_json::json;

use crate::connection::change;
use crate::display::age;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct ForgetArgs {
    stream: StreamName,
    name: ProducerName,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn list(admin: &Admin, stream: &str, format: Format) -> Result<()> {
    let producers = admin.producers(stream).await?;
    format.show(&json!({ "producers": producers }), || {
        let rows = producers.iter().map(|it| {
            [
                it.producer_name.to_string(),
                it.stored_through.to_string(),
                it.runs.to_string(),
                if it.closed { "closed" } else { "open" }.into(),
                format!("{} ago", age(Some(it.idle_ms))),
            ]
        });
        terminal::table(["PRODUCER", "STORED THROUGH", "RUNS", "STATE", "HEARD"], rows)
    })
}

pub(super) async fn forget(admin: &Admin, args: ForgetArgs, format: Format) -> Result<()> {
    let ForgetArgs { stream, name, yes } = args;
    let known = admin.producers(stream.as_str()).await?.into_iter().find(|it| it.producer_name == name);
    let known = known.with_context(|| {
        format!(
            "stream `{stream}` has no producer named `{name}`; `rscctl stream producers {stream}` lists them"
        )
    })?;
    let stop = if known.closed { "" } else { ", and stop it if it runs" };
    let action = format!(
        "forget what producer `{name}` has stored in stream `{stream}`{stop}, so that its next run stores the whole \
         input again"
    );
    terminal::confirm_unless(yes, &action)?;
    let forgotten = admin.forget_producer(stream.as_str(), name.as_str(), change()).await?;
    format.show(&forgotten, || format!("Forgot producer {name} of stream {stream}. Its records stay."))
}
