//! Examples for the description.
//!
//! A request's is written out in `examples.json`, as it must make sense as a whole. A reply's is put together
//! from its schema and that file's values for types and fields, so it cannot lack a field.

use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
pub(super) struct Examples {
    requests: Map<String, Value>,
    types: Map<String, Value>,
    /// By `Schema.field`, or else by `field`.
    fields: Map<String, Value>,
    #[serde(skip)]
    schemas: Value,
}

/// The component that a schema stands for, whether or not it may be null.
fn named(schema: &Value) -> Option<&str> {
    let direct = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next());
    direct.or_else(|| schema["oneOf"].as_array()?.iter().find_map(named))
}

fn is_nullable(schema: &Value) -> bool {
    let lists_null = schema["type"].as_array().is_some_and(|types| types.contains(&json!("null")));
    lists_null || schema["oneOf"].as_array().is_some_and(|ways| ways.iter().any(|way| way["type"] == "null"))
}

impl Examples {
    pub(super) fn new(schemas: Value) -> Self {
        Self { schemas, ..serde_json::from_str(include_str!("examples.json")).expect("a test reads them") }
    }

    pub(super) fn request(&self, schema: &Value) -> Option<Value> {
        self.requests.get(named(schema)?).cloned()
    }

    pub(super) fn parameter(&self, name: &str, schema: &Value) -> Value {
        self.fields.get(name).cloned().unwrap_or_else(|| self.reply(schema))
    }

    pub(super) fn reply(&self, schema: &Value) -> Value {
        self.within("", schema)
    }

    fn within(&self, owner: &str, schema: &Value) -> Value {
        if is_nullable(schema) {
            return Value::Null;
        } else if let Some(name) = named(schema) {
            return self.types.get(name).cloned().unwrap_or_else(|| self.within(name, &self.schemas[name]));
        } else if let Some(parts) = schema["allOf"].as_array() {
            let parts = Vec::from_iter(parts.iter().map(|part| self.within(owner, part)));
            return parts.iter().filter_map(Value::as_object).flat_map(Map::clone).collect();
        }
        match schema["type"].as_str() {
            _ if schema["enum"].is_array() => schema["enum"][0].clone(),
            Some("object") if schema["additionalProperties"].is_object() => {
                json!({"worker-1": self.within(owner, &schema["additionalProperties"])})
            }
            Some("object") => (schema["properties"].as_object().into_iter().flatten())
                .map(|(name, field)| {
                    let given = self.fields.get(&format!("{owner}.{name}")).or(self.fields.get(name));
                    (name, given.cloned().unwrap_or_else(|| self.within(owner, field)))
                })
                .collect(),
            Some("array") => json!([self.within(owner, &schema["items"])]),
            Some("string") if schema["format"] == "date-time" => json!("2023-11-14T22:13:20Z"),
            Some("string") => json!("text"),
            Some("boolean") => json!(true),
            _ => json!(1),
        }
    }
}

/// The body of an error whose description begins with its code.
pub(super) fn error(status: &str, description: &str) -> Value {
    let code = description.split('`').nth(1).unwrap_or("INTERNAL_ERROR");
    let message = format!("{}: the cause, and the next step", code.to_lowercase().replace('_', " "));
    json!({"status": status.parse().unwrap_or(500), "errorCode": code, "message": message})
}
