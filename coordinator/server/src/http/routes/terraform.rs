//! Shows a stream to Terraform, whose only built-in way to make a request during a plan is to fetch a state file.

use rsc_protocol::StreamName;
use serde_json::json;

use super::view;
use crate::http::auth::Reader;
use crate::http::reply::Outcome;

/// Describe a stream as a Terraform state file
///
/// For `terraform_remote_state` with the `http` backend. The output `stream` is the reply to
/// `GET /streams/{streamPrefix}` as JSON text, or the text `null` if there is no such stream.
#[utoipa::path(
    get, path = "/streams/{streamPrefix}/terraform-state",
    operation_id = "getStreamTerraformState", tag = "streams",
    security(("bearer" = ["READ"]), ("basic" = ["READ"])),
    params(("streamPrefix" = StreamName, Path)),
    responses((status = 200, body = Object, description = "A state file of version 4, with no resources")),
)]
pub(super) async fn state(Reader(call): Reader) -> Outcome {
    let name = call.stream()?;
    view(&call, |state| {
        let stream = json!(state.stream(&name).ok()).to_string();
        Ok(json!({"version": 4, "outputs": {"stream": {"type": "string", "value": stream}}, "resources": []}))
    })
    .await
}
