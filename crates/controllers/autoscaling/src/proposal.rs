//! What one entry of `spec.metrics` proposes: its values are read, and held against its target.

use model::Name;

use crate::{
    calculator::{Calculator, PodTarget},
    metrics_apis::MetricsApis,
    quantity,
    record::{Amount, Identifier, Metric, Source},
    status::Cause,
};

const INVALID_TYPE: &str = "InvalidMetricSourceType";

pub(crate) struct Proposal {
    pub(crate) replicas: i32,
    /// The metric, as conditions and events name it.
    pub(crate) description: String,
    pub(crate) current: Amount,
}

pub(crate) async fn propose(
    metric: &Metric,
    apis: &mut MetricsApis<'_>,
    calculator: &Calculator<'_>,
) -> Result<Proposal, Cause> {
    let (reason, source) = match &*metric.kind {
        "Resource" => ("FailedGetResourceMetric", metric.resource.as_deref()),
        "ContainerResource" => ("FailedGetContainerResourceMetric", metric.container_resource.as_deref()),
        "Pods" => ("FailedGetPodsMetric", metric.pods.as_deref()),
        "Object" => ("FailedGetObjectMetric", metric.object.as_deref()),
        "External" => ("FailedGetExternalMetric", metric.external.as_deref()),
        _ => (INVALID_TYPE, None),
    };
    let source =
        source.ok_or_else(|| Cause::new(INVALID_TYPE, format!("unknown metric source type {:?}", metric.kind)))?;
    let target = &source.amount;
    let (description, outcome) = match (source.metric.as_deref(), source.described_object.as_deref()) {
        (None, _) => (describe_resource(source), of_resource(source, apis, calculator).await),
        (Some(id), Some(object)) => {
            let usage = apis.object(id, object).await;
            let outcome = usage.and_then(|usage| of_value(usage, target, target.kind != "Value", calculator));
            (format!("{} metric {}", object.kind, id.name), outcome)
        }
        (Some(id), None) if metric.kind == "Pods" => {
            (format!("pods metric {}", id.name), of_pods(id, target, apis, calculator).await)
        }
        (Some(id), None) => {
            let usage = apis.external(id).await;
            let outcome = usage.and_then(|usage| of_value(usage, target, target.average_value.is_some(), calculator));
            (format!("external metric {}", id.name), outcome)
        }
    };
    match outcome {
        Ok((replicas, current)) => Ok(Proposal { replicas, description, current }),
        Err(error) => Err(Cause::new(reason, format!("failed to get {description}: {error}"))),
    }
}

fn describe_resource(Source { name, container, amount, .. }: &Source) -> String {
    match (&amount.average_value, container.is_empty()) {
        (Some(_), _) => format!("{name} resource"),
        (None, true) => format!("{name} resource utilization (percentage of request)"),
        (None, false) => format!("{name} container resource utilization (percentage of request)"),
    }
}

async fn of_resource(
    Source { name: resource, container, amount, .. }: &Source,
    apis: &mut MetricsApis<'_>,
    calculator: &Calculator<'_>,
) -> Result<(i32, Amount), String> {
    let percent = amount.average_utilization.filter(|percent| *percent > 0 && amount.average_value.is_none());
    let target = match percent {
        Some(percent) => PodTarget::Utilization { percent, resource, container },
        None => PodTarget::Average(positive(amount.average_value.as_ref())?),
    };
    let (replicas, totals) = calculator.per_pod(&apis.resource(resource, container).await?, target)?;
    let average_value = Some(quantity::format(totals.average(), resource == "memory"));
    Ok((
        replicas,
        Amount { average_value, average_utilization: percent.map(|_| totals.utilization()), ..Amount::default() },
    ))
}

async fn of_pods(
    metric: &Identifier,
    target: &Amount,
    apis: &MetricsApis<'_>,
    calculator: &Calculator<'_>,
) -> Result<(i32, Amount), String> {
    let target = PodTarget::Average(positive(target.average_value.as_ref())?);
    let (replicas, totals) = calculator.per_pod(&apis.pods(metric).await?, target)?;
    Ok((replicas, Amount { average_value: Some(quantity::format(totals.average(), false)), ..Amount::default() }))
}

fn of_value(
    usage: i64,
    target: &Amount,
    is_average: bool,
    calculator: &Calculator<'_>,
) -> Result<(i32, Amount), String> {
    Ok(if is_average {
        let (replicas, average) = calculator.average_value(usage, positive(target.average_value.as_ref())?);
        (replicas, Amount { average_value: Some(quantity::format(average, false)), ..Amount::default() })
    } else {
        let replicas = calculator.value(usage, positive(target.value.as_ref())?)?;
        (replicas, Amount { value: Some(quantity::format(usage, false)), ..Amount::default() })
    })
}

fn positive(target: Option<&Name>) -> Result<i64, String> {
    let target = target.and_then(|target| quantity::parse(target).ok()).filter(|millis| *millis > 0);
    target.ok_or_else(|| "the target has no positive value of its type".into())
}
