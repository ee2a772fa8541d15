//! Shows a plan: as text for people, and as JSON with the outcome of each step.

use serde_json::{Value, json};

use super::plan::{Action, Plan};
use crate::terminal::count;

pub(super) fn describe(plan: &Plan, file: &str) -> String {
    let mut text = match plan.steps.len() {
        0 => format!("The cluster is as {file} declares."),
        changes => format!("Plan, {}:", count(changes, "change")),
    };
    for step in &plan.steps {
        let sign = match step.action {
            Action::CreateStream(_) | Action::CreateGroup(..) => '+',
            Action::UpdateGroup(..) | Action::UpdateStream { .. } | Action::ScaleStream(_) => '~',
            Action::DeleteGroup { .. } | Action::DeleteStream { .. } => '-',
        };
        text += &format!("\n  {sign} {}", step.summary);
    }
    for (stream, group) in &plan.undeclared {
        text += &format!("\nGroup {group} of {stream} is not declared, and stays; --prune would delete it.");
    }
    text
}

pub(super) fn report(plan: &Plan, error: Option<&anyhow::Error>) -> Value {
    let changes = plan.steps.iter().map(|step| {
        let (action, group) = match &step.action {
            Action::CreateStream(_) => ("create-stream", None),
            Action::CreateGroup(group, _) => ("create-group", Some(group)),
            Action::UpdateGroup(group, _) => ("update-group", Some(group)),
            Action::UpdateStream { .. } => ("update-stream", None),
            Action::ScaleStream(_) => ("scale-stream", None),
            Action::DeleteGroup { group, .. } => ("delete-group", Some(group)),
            Action::DeleteStream { .. } => ("delete-stream", None),
        };
        json!({
            "action": action, "streamPrefix": step.stream, "consumerGroup": group,
            "line": step.line, "summary": step.summary, "done": step.done.get(),
        })
    });
    let undeclared = plan
        .undeclared
        .iter()
        .map(|(stream, group)| json!({ "streamPrefix": stream, "consumerGroup": group }));
    json!({
        "changes": Vec::from_iter(changes),
        "undeclared": Vec::from_iter(undeclared),
        "error": error.map(|error| format!("{error:#}")),
    })
}
