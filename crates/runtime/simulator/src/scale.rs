//! The `scale` subresource, of any object that has `spec.replicas`.

use http::Method;
use serde_json::{Value, json};

use crate::{Refusal, request::Request, storage::Storage};

impl Storage {
    pub(crate) fn serve_scale(&mut self, request: &Request, scale: &Value) -> Result<Value, Refusal> {
        let mut object = self.serve(&request.for_object(Method::GET), Value::Null, false)?;
        if object["spec"]["replicas"].is_null() {
            return Err(Refusal::new(404, "", "the server could not find the requested resource"));
        }
        if request.method == Method::PUT {
            object["spec"]["replicas"] = scale["spec"]["replicas"].clone();
            object["metadata"]["resourceVersion"] = scale["metadata"]["resourceVersion"].clone();
            object = self.serve(&request.for_object(Method::PUT), object, false)?;
        }
        let labels = object["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let terms: Vec<_> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or(""))).collect();
        let status =
            json!({"replicas": object["status"]["replicas"].as_i64().unwrap_or(0), "selector": terms.join(",")});
        Ok(json!({"metadata": object["metadata"], "spec": {"replicas": object["spec"]["replicas"]}, "status": status}))
    }
}
