//! `rscctl dev`: a throwaway cluster. Nothing of it outlives this process.

use anyhow::Result;
use rsc_coordinator::testing::TestCluster;
use serde_json::json;

use crate::demo::LocalCluster;
use crate::signals::Signals;
use crate::terminal::{self, Format};

const NODES: u64 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run each coordinator as a process and print its id, so that you can kill one and watch
    #[arg(long)]
    processes: bool,
}

pub(crate) async fn run(args: Args, format: Format) -> Result<()> {
    let mut signals = Signals::catch()?;
    tokio::select! {
        failed = serve(args, format) => failed,
        () = signals.next() => Ok(()),
    }
}

/// Returns only on an error.
async fn serve(args: Args, format: Format) -> Result<()> {
    if args.processes {
        let cluster = LocalCluster::start().await?;
        terminal::note(format!("Started:\n{}\n", cluster.processes(2)));
        let LocalCluster { coordinators, redis } = &cluster;
        let console = format!("{}/console", coordinators.nodes()[0].url());
        let values = [&coordinators.url(), coordinators.token(), &redis.url()];
        announce(format, &console, coordinators.admin_password(), values)?;
        std::future::pending().await
    } else {
        // The nodes share this process's open files, and each held request is one.
        rlimit::increase_nofile_limit(u64::MAX)?;
        let cluster = TestCluster::start_nodes(NODES).await?;
        let values = [&cluster.url(), cluster.token(), &cluster.redis_url()];
        announce(format, &cluster.console_url(), cluster.admin_password(), values)?;
        std::future::pending().await
    }
}

fn announce(format: Format, console: &str, password: &str, [url, token, redis]: [&str; 3]) -> Result<()> {
    terminal::note(format!(
        "The console is at {console}\nSign in as admin, with the password {password}\n\n\
         Paste this into another shell:\n"
    ));
    // No value holds a character that a shell would act on.
    format.show(&json!({ "RSC_URL": url, "RSC_TOKEN": token, "RSC_REDIS": redis }), || {
        format!("export RSC_URL={url}\nexport RSC_TOKEN={token}\nexport RSC_REDIS={redis}")
    })?;
    terminal::note(
        "\nThen try:\n\n  \
         rscctl stream create orders --shards 4\n  \
         rscctl group create orders billing\n  \
         echo '{\"customer\":42}' | rscctl produce orders --key-field customer\n  \
         rscctl consume orders --group billing --max 1\n\n\
         Ctrl-C stops the cluster and deletes its data.",
    );
    Ok(())
}
