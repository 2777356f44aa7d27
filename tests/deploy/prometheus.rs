//! A real Prometheus with the project's scrape configuration, and a check of queries against what it has scraped.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use testbed::objects::{items, text};
use testbed::{ADMIN_TOKEN, Api, Identity, Method, Port, Process, Program};

use super::cluster::{Cluster, manifest};

/// The words of a query that name no metric or label. Functions are known by the bracket that follows them.
const OPERATORS: [&str; 8] = ["and", "by", "max", "min", "on", "or", "sum", "unless"];

pub(super) struct Prometheus {
    api: Api,
    process: Process,
    _port: Port,
}

impl Prometheus {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let Cluster { plane, files } = cluster;
        // It is not in a pod, so it is told where the cluster and its token are.
        let token = files.write("token", ADMIN_TOKEN);
        let config = fs::read_to_string(manifest("prometheus.yaml"))
            .unwrap()
            .replace("/var/run/secrets/kubernetes.io/serviceaccount/token", token.to_str().unwrap())
            .replace("role: pod", &format!("role: pod\n        kubeconfig_file: {}", plane.kubeconfig().display()));
        let config = files.write("prometheus.yaml", config + "global: {scrape_interval: 2s}\n");
        files.write("alerts.yaml", fs::read(manifest("alerts.yaml")).unwrap());

        let (port, Identity { certificate, key }) = (Port::reserve(), plane.authority().server());
        let tls = json!({"cert_file": files.write("web.crt", certificate), "key_file": files.write("web.key", key)});
        let web = files.write("web.json", json!({"tls_server_config": tls}).to_string());
        let flags = [
            format!("--config.file={}", config.display()),
            format!("--storage.tsdb.path={}/series", files.dir().display()),
            format!("--web.config.file={}", web.display()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        let api = Api::new(&format!("https://127.0.0.1:{port}"), plane.authority().client_config(None));
        Self { api, process: Process::run(Program::Prometheus.path(), flags), _port: port }
    }

    /// The `data` of a page of its API.
    pub(super) async fn get(&self, page: &str, parameters: &[(&str, &str)]) -> Result<Value, String> {
        self.process.assert_running();
        let parameters = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        match self.api.try_request(Method::GET, &format!("/api/v1/{page}?{parameters}"), None).await {
            Ok(mut reply) if reply.is_success() => Ok(reply.body["data"].take()),
            other => Err(format!("{other:?}")),
        }
    }

    /// The series of an answer that is not empty.
    pub(super) async fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let series = items(&self.get("query", &[("query", query)]).await?["result"]).to_vec();
        if series.is_empty() { Err(format!("{query} finds nothing")) } else { Ok(series) }
    }

    /// Fails unless each metric, label and value that `query` asks for has been scraped, in any job. An alert that
    /// names one wrongly is otherwise just quiet. Returns the labels of those metrics.
    pub(super) async fn check_names(&self, query: &str) -> Result<BTreeSet<String>, String> {
        let words = Regex::new(r"\b([a-zA-Z_]\w*)(\(|\{([^}]*)\})?").unwrap();
        let matchers = Regex::new(r#"(\w+)(=~|!~|!=|=)"[^"]*""#).unwrap();
        let metrics = self.get("label/__name__/values", &[]).await?;
        let (mut labels, mut others) = (BTreeSet::new(), Vec::new());
        for word in words.captures_iter(query).filter(|word| !word[0].ends_with('(')) {
            let (name, inside) = (&word[1], word.get(3).map(|it| it.as_str()));
            if inside.is_none() && !items(&metrics).contains(&name.into()) {
                others.push(name.to_owned());
                continue;
            }
            // A pattern, such as that of the failures, may well match nothing yet.
            let required = matchers.captures_iter(inside.unwrap_or_default()).filter(|it| &it[1] != "job");
            let required =
                required.map(|it| if &it[2] == "=" { it[0].to_owned() } else { format!("{}!=\"\"", &it[1]) });
            for series in self.query(&format!("{name}{{{}}}", Vec::from_iter(required).join(","))).await? {
                labels.extend(series["metric"].as_object().unwrap().keys().cloned());
            }
        }
        match others.iter().find(|word| !labels.contains(*word) && !OPERATORS.contains(&word.as_str())) {
            Some(word) => Err(format!("{word} is no metric or label in {query}")),
            None => Ok(labels),
        }
    }

    /// Each rule's query, and the text that its alerts get.
    pub(super) async fn alerts(&self) -> Vec<(String, String)> {
        let groups = self.get("rules", &[]).await.unwrap()["groups"].take();
        let rules = items(&groups).iter().flat_map(|group| items(&group["rules"]));
        rules.map(|rule| (text(&rule["query"]).into(), text(&rule["annotations"]["summary"]).into())).collect()
    }
}
