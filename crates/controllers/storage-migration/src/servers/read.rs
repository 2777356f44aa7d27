//! Finds a cluster's API servers, and reads their metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::Retryable;
use client::{Client, Path};
use futures::future::join_all;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use model::Format;
use tokio::sync::Mutex;

use super::metrics::Report;
use super::{Survey, leases};
use crate::engine::{Engine, List};
use crate::names::Target;
use crate::plan::{BACKOFF, Cause, Fault};

/// A server's own address is often firewalled.
const DIRECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many new connections are tried for each server, in case a load balancer leads to it.
const CONNECTIONS_PER_SERVER: usize = 3;
const RETRIES: usize = 2;

/// The last survey and when it began. Metrics are costly to make, so migrations that ask at once share a reading.
#[derive(Clone, Default)]
pub(crate) struct Latest(Arc<Mutex<Option<(Instant, Survey)>>>);

impl Survey {
    /// Fails only during an outage. `addresses` are servers' own, beyond those that the cluster publishes.
    pub(crate) async fn take(engine: &Engine, targets: &[Target], addresses: &[String]) -> Result<Self, Fault> {
        let survey = Self::read(engine, addresses).await?;
        if !survey.has_encryption() && survey.releases().len() <= 1 {
            return Ok(survey);
        }
        // A server shows that it encrypts a resource only once a request has read an object of it from etcd.
        let mut samples = HashMap::new();
        for target in targets {
            let read = survey.has_encryption() && !survey.encrypts(&target.to_string());
            samples.insert(target.to_string(), engine.sample(target.clone(), read).await?);
        }
        if !samples.values().any(|sample| sample.reached_etcd) {
            return Ok(Self { samples, ..survey });
        }
        let later = Self::read(engine, addresses).await?;
        // A read says nothing about a server that has restarted or reloaded since.
        if later.changed() != survey.changed() {
            samples.values_mut().for_each(|sample| sample.reached_etcd = false);
        }
        Ok(Self { samples, ..later })
    }

    async fn read(engine: &Engine, addresses: &[String]) -> Result<Self, Fault> {
        let asked = Instant::now();
        let mut latest = engine.survey.0.lock().await;
        if let Some((_, survey)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(survey.clone());
        }
        let (began, survey) = (Instant::now(), Self::read_anew(engine, addresses).await?);
        Ok(latest.insert((began, survey)).1.clone())
    }

    async fn read_anew(engine: &Engine, addresses: &[String]) -> Result<Self, Fault> {
        let client = &engine.client;
        let mut survey = Self::new(Instant::now());
        match with_retries(engine, || report(client)).await? {
            Ok(report) => survey.add(report),
            Err(cause) => survey.obstacles.push(cause),
        }
        match with_retries(engine, || leases::list(client)).await? {
            Ok(identities) => survey.identities = identities,
            Err(cause) => survey.obstacles.push(cause),
        }
        survey.taken = Instant::now();
        if survey.is_blind() {
            return Ok(survey);
        }

        let mut addresses = addresses.to_vec();
        match published_addresses(client).await {
            Ok(published) if published.len().max(survey.identities.len()) > 1 => addresses.extend(published),
            Err(error) if survey.identities.len() > 1 => survey.obstacles.push(error.message().to_owned()),
            _ => {}
        }
        for outcome in join_all(addresses.iter().map(|address| direct_report(client, address))).await {
            match outcome {
                Ok(report) => survey.add(report),
                Err(cause) => survey.obstacles.push(cause),
            }
        }
        for _ in 0..CONNECTIONS_PER_SERVER * survey.identities.len() {
            if !survey.reports.iter().any(Report::reports_config) || survey.unchecked().is_empty() {
                break;
            }
            if let Ok(report) = report(&client.dedicated()).await {
                survey.add(report);
            }
        }
        Ok(survey)
    }
}

/// The reply, or why a healthy server does not give it.
async fn with_retries<T, F>(engine: &Engine, request: impl Fn() -> F) -> Result<Result<T, String>, Fault>
where
    F: Future<Output = client::Result<T>>,
{
    let attempt = || async {
        let mut result = request().await.map_err(Fault::from);
        if let Err(fault) = &mut result {
            engine.diagnose(fault).await;
        }
        result
    };
    match attempt.retry(BACKOFF.with_max_times(RETRIES)).when(|fault| fault.cause == Cause::Request).await {
        Err(fault) if fault.cause == Cause::Outage => Err(fault),
        result => Ok(result.map_err(|fault| fault.message)),
    }
}

async fn report(client: &Client) -> client::Result<Report> {
    let reply = client.get(&Path::fixed("/metrics")).raw(Format::Json).await?;
    Ok(Report::parse(&String::from_utf8_lossy(&reply.object)))
}

async fn direct_report(client: &Client, address: &str) -> Result<Report, String> {
    let [usual, other] = client.direct(address).map_err(|error| format!("{address}: {error:#}"))?;
    let either = async {
        match report(&usual).await {
            Ok(report) => Ok(report),
            Err(error) => report(&other).await.map_err(|_| error.to_string()),
        }
    };
    let outcome = tokio::time::timeout(DIRECT_TIMEOUT, either).await;
    outcome.unwrap_or_else(|_| Err(format!("{address}: no answer in {DIRECT_TIMEOUT:?}")))
}

/// The endpoints of the `kubernetes` Service.
async fn published_addresses(client: &Client) -> client::Result<Vec<String>> {
    let slices = Path::new("discovery.k8s.io", "v1", "endpointslices").namespace("default");
    let list: List<EndpointSlice> =
        client.get(&slices).query("fieldSelector", "metadata.name=kubernetes").json().await?;
    let mut addresses = Vec::new();
    for EndpointSlice { endpoints, ports, .. } in list.items.unwrap_or_default() {
        let port = ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok()).unwrap_or(443);
        let ips = endpoints.iter().flat_map(|endpoint| &endpoint.addresses).filter_map(|ip| ip.parse().ok());
        addresses.extend(ips.map(|ip| format!("https://{}", std::net::SocketAddr::new(ip, port))));
    }
    Ok(addresses)
}
