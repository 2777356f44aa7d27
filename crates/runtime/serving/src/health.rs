//! `/healthz`, `/livez` and `/readyz` in Kubernetes' format, and their record at `/metrics/slis`.

use std::time::Instant;

use http::{StatusCode, Uri};
use metrics::{Counter, Gauge, LogLimiter, Probe, Verdict};
use prometheus_client::{encoding::prometheus_text, metrics::family::Family, registry::Registry};

use crate::{
    Query,
    response::{self, Response},
};

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Health {
    /// Apart from `/metrics`, since monitoring stacks scrape both.
    indicators: Registry,
    latest: Family<Labels, Gauge>,
    runs: Family<Labels, Counter>,
    failures: LogLimiter,
}

impl Health {
    pub(crate) fn new() -> Self {
        let (mut indicators, latest, runs) = (Registry::default(), Family::default(), Family::default());
        indicators.register("kubernetes_healthcheck", "Whether a check passed when it last ran", latest.clone());
        indicators.register("kubernetes_healthchecks", "Runs of a check, by outcome", runs.clone());
        Self { indicators, latest, runs, failures: LogLimiter::every(crate::WARN_EVERY) }
    }

    /// `None` if the path is not one of these.
    pub(crate) fn answer(&self, uri: &Uri) -> Option<Response> {
        let path = uri.path().strip_prefix('/')?;
        let (endpoint, single) = path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)));
        let probe = match (endpoint, single) {
            ("healthz" | "livez", _) => Probe::Live,
            ("readyz", _) => Probe::Ready,
            ("metrics", Some("slis")) => return Some(self.indicators()),
            _ => return None,
        };
        let mut verdicts = vec![Verdict { name: "ping".into(), outcome: Ok(()) }];
        verdicts.extend(probe.run(Instant::now()));
        verdicts.iter().for_each(|verdict| self.record(endpoint, probe, verdict));
        let (status, body) = match single {
            Some(name) => match verdicts.iter().find(|verdict| verdict.name == name).map(|verdict| &verdict.outcome) {
                None => return Some(response::not_found()),
                Some(Ok(())) => (StatusCode::OK, "ok".into()),
                Some(Err(why)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("internal server error: {why}\n")),
            },
            None => summarize(endpoint, &verdicts, &Query::of(uri)),
        };
        Some(response::text(status, body))
    }

    fn record(&self, endpoint: &str, probe: Probe, Verdict { name, outcome }: &Verdict) {
        let mut labels = vec![("name", name.clone()), ("type", endpoint.into())];
        self.latest.get_or_create(&labels).set(outcome.is_ok().into());
        labels.insert(1, ("status", if outcome.is_ok() { "success" } else { "error" }.into()));
        self.runs.get_or_create(&labels).inc();
        // Not being ready is routine at the start and the end.
        if let (Probe::Live, Err(why)) = (probe, outcome)
            && self.failures.allows(())
        {
            tracing::warn!("/{endpoint} fails: {name}: {why}");
        }
    }

    fn indicators(&self) -> Response {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.indicators).expect("writing to a string cannot fail");
        response::typed(StatusCode::OK, metrics::CONTENT_TYPE, text)
    }
}

/// Anyone may read this, so it gives no reasons. A single check's path does, and needs authorization.
fn summarize(endpoint: &str, verdicts: &[Verdict], query: &Query) -> (StatusCode, String) {
    let excluded = query.all("exclude");
    let (mut lines, mut failed) = (String::new(), false);
    for Verdict { name, outcome } in verdicts {
        lines += &match outcome {
            _ if excluded.iter().any(|excluded| excluded.trim() == name) => format!("[+]{name} excluded: ok\n"),
            Ok(()) => format!("[+]{name} ok\n"),
            Err(_) => {
                failed = true;
                format!("[-]{name} failed: reason withheld\n")
            }
        };
    }
    if failed {
        (StatusCode::INTERNAL_SERVER_ERROR, format!("{lines}{endpoint} check failed\n"))
    } else if query.all("verbose").is_empty() {
        (StatusCode::OK, "ok".into())
    } else {
        (StatusCode::OK, format!("{lines}{endpoint} check passed\n"))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use metrics::{Check, Readiness};

    use super::*;

    #[tokio::test]
    async fn each_endpoint_reports_its_checks() {
        let health = Health::new();
        let get = async |path: &str| {
            let (head, body) = health.answer(&path.parse().unwrap()).unwrap().into_parts();
            format!("{} {}", head.status.as_u16(), str::from_utf8(&body.collect().await.unwrap().to_bytes()).unwrap())
        };
        let _caches = Readiness::new("caches");
        assert_eq!(get("/livez").await, "200 ok");
        assert_eq!(get("/healthz?verbose").await, "200 [+]ping ok\nhealthz check passed\n");
        assert_eq!(get("/readyz").await, "500 [+]ping ok\n[-]caches failed: reason withheld\nreadyz check failed\n");
        assert_eq!(get("/readyz?exclude=caches").await, "200 ok");

        let _stuck = Check::new(Probe::Live, "loop", |_| Err("stuck".into()));
        assert_eq!(get("/livez").await, "500 [+]ping ok\n[-]loop failed: reason withheld\nlivez check failed\n");
        assert_eq!(get("/livez/loop").await, "500 internal server error: stuck\n");
        assert_eq!(get("/livez/ping").await, "200 ok");
        assert!(get("/livez/caches").await.starts_with("404"));
        assert!(get("/metrics/slis").await.contains("kubernetes_healthcheck{name=\"loop\",type=\"livez\"} 0\n"));
    }
}
