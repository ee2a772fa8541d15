//! A named producer whose input never ends. A run resumes after what is stored, or sends everything again.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use rsc::{NamedError, NamedProducer, Record};
use tokio::time::sleep;

use super::context::ClientContext;
use super::keys::key_name;
use super::payload;
use super::producer::Pace;
use crate::history::{Kind, PipelineOp, line_id};
use crate::limits::{BURST, LINE_STEP, LONG_TIMEOUT_MS, POLL, SHORT_TIMEOUT_MS};
use crate::load::Load;

const NAME: &str = "import";

/// It is the same in every run. Neighbours share a key, since order is at risk only between records that are on their way
/// together.
fn line(number: u64, load: Load, stream: &str) -> Record {
    let key = Rng::with_seed(number / LINE_STEP / 2).u32(..load.keys(stream));
    let text = payload::padding(&mut Rng::with_seed(number).fork(), load.large_share()) + payload::PIPELINE;
    Record::new(payload::write(line_id(number), &text)).with_key(key_name(key))
}

pub(super) async fn run(ctx: &ClientContext, stream: &str) -> Result<()> {
    let Some(client) = ctx.connect().await? else { return Ok(()) };
    while !ctx.leave.is_cancelled() {
        let timeout = if fastrand::bool() { SHORT_TIMEOUT_MS } else { LONG_TIMEOUT_MS };
        let ended = match client.producer(stream).timeout(Duration::from_millis(timeout)).named(NAME).await {
            Ok(import) => send_lines(ctx, stream, &import).await,
            Err(rsc::Error::Named(error)) => Err(error),
            Err(error) if error.is_retryable() => Ok(()),
            Err(error) => return Err(error.into()),
        };
        match ended {
            // The claim of an earlier run may reach Redis late.
            Ok(()) | Err(NamedError::Send(_) | NamedError::Superseded) => {}
            Err(error) => {
                _ = ctx.journal.record(Kind::Pipeline(PipelineOp::Refused { cause: error.to_string() }))
            }
        }
        sleep(POLL).await;
    }
    Ok(())
}

async fn send_lines(ctx: &ClientContext, stream: &str, import: &NamedProducer) -> Result<(), NamedError> {
    let note = |op| ctx.journal.record(Kind::Pipeline(op));
    let line = |number| line(number, ctx.config.load, stream);
    note(PipelineOp::Run);
    let mut last = import.stored_through();
    if fastrand::bool() {
        for number in (1..=last / LINE_STEP).map(|count| count * LINE_STEP) {
            import.enqueue(number, line(number)).await?;
        }
    }
    let mut pace = Pace::new(ctx.config.load.rate);
    while !ctx.leave.is_cancelled() {
        note(PipelineOp::Imported { through: import.stored_through() });
        let burst = fastrand::u32(1..=BURST);
        for _ in 0..burst {
            last += LINE_STEP;
            note(PipelineOp::Line { number: last });
            import.enqueue(last, line(last)).await?;
        }
        pace.pause_after(burst).await;
    }
    import.close().await?;
    note(PipelineOp::Imported { through: last });
    Ok(())
}
