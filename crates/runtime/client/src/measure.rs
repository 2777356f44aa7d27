//! client-go's request metrics. Each series is looked up once, so a request pays only for its updates.

use std::{
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use http::{Method, StatusCode};
use metrics::{Counter, Counters, Histogram, Histograms, counters, histograms};

const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const BYTES: [f64; 11] =
    [64.0, 256.0, 512.0, 1024.0, 4096.0, 16384.0, 65536.0, 262_144.0, 1_048_576.0, 4_194_304.0, 16_777_216.0];
const BY_VERB: [&str; 2] = ["verb", "host"];
const VERB_COUNT: usize = 5;
static VERBS: [Method; VERB_COUNT] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

struct Families {
    requests: Counters<3>,
    retries: Counters<3>,
    duration: Histograms<2>,
    rate_limited: Histograms<2>,
    request_size: Histograms<2>,
    response_size: Histograms<2>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| Families {
    requests: counters("rest_client_requests_total", "Requests to the API server", ["code", "host", "method"]),
    retries: counters("rest_client_request_retries_total", "Requests sent again", ["code", "host", "verb"]),
    duration: histograms("rest_client_request_duration_seconds", "Time until the whole reply", BY_VERB, SECONDS),
    rate_limited: histograms("rest_client_rate_limiter_duration_seconds", "Waits for the rate limit", BY_VERB, SECONDS),
    request_size: histograms("rest_client_request_size_bytes", "Sizes of request bodies", BY_VERB, BYTES),
    response_size: histograms("rest_client_response_size_bytes", "Sizes of reply bodies", BY_VERB, BYTES),
});

/// The series of one server.
pub(crate) struct Meters {
    host: String,
    /// The last is for any other method.
    verbs: [OnceLock<Meter>; VERB_COUNT + 1],
}

/// The series of one method.
pub(crate) struct Meter {
    verb: &'static str,
    host: String,
    ok: OnceLock<Counter>,
    created: OnceLock<Counter>,
    rate_limited: OnceLock<Histogram>,
    duration: Histogram,
    request_size: Histogram,
    response_size: Histogram,
}

impl Meters {
    pub(crate) fn new(host: String) -> Self {
        Self { host, verbs: Default::default() }
    }

    pub(crate) fn of(&self, method: &Method) -> &Meter {
        let index = VERBS.iter().position(|verb| verb == method).unwrap_or(VERB_COUNT);
        self.verbs[index].get_or_init(|| {
            let verb = VERBS.get(index).map_or("other", Method::as_str);
            let labels = [verb, &self.host];
            Meter {
                verb,
                host: self.host.clone(),
                ok: OnceLock::new(),
                created: OnceLock::new(),
                rate_limited: OnceLock::new(),
                duration: FAMILIES.duration.with(labels),
                request_size: FAMILIES.request_size.with(labels),
                response_size: FAMILIES.response_size.with(labels),
            }
        })
    }
}

impl Meter {
    /// `None` if no reply came.
    pub(crate) fn count(&self, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let series = || FAMILIES.requests.with([code, &self.host, self.verb]);
        match status {
            Some(StatusCode::OK) => self.ok.get_or_init(series).inc(),
            Some(StatusCode::CREATED) => self.created.get_or_init(series).inc(),
            _ => series().inc(),
        };
    }

    pub(crate) fn retried(&self, status: StatusCode) {
        FAMILIES.retries.with([status.as_str(), &self.host, self.verb]).inc();
    }

    pub(crate) fn rate_limited(&self, wait: Duration) {
        let series = self.rate_limited.get_or_init(|| FAMILIES.rate_limited.with([self.verb, &self.host]));
        series.observe(wait.as_secs_f64());
    }

    pub(crate) fn finished(&self, took: Duration, sent: usize, received: usize) {
        self.duration.observe(took.as_secs_f64());
        self.request_size.observe(sent as f64);
        self.response_size.observe(received as f64);
    }
}
