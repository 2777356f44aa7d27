//! `explain hpa`. The controller's own rules are applied to the metrics in its status.

mod obstacles;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::obstacles::{GROUP, KIND, Subject, TARGETS};
use crate::cluster::{Purpose, Snapshot, Stored};
use crate::diagnosis::{Diagnosis, Question};
use crate::json::text;
use crate::output::{Answer, Page, Warnings};

pub(crate) async fn explain(
    options: &autoscaling::Options,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<Answer> {
    let mut plurals = vec!["horizontalpodautoscalers", "pods", "persistentvolumeclaims", "events"];
    plurals.extend(TARGETS.map(|(.., plural)| plural));
    let mut snapshot = Snapshot::read(question.source, Purpose::Namespace(&plurals), warnings).await?;
    snapshot.unread.require(&plurals[..2], "what the autoscaler measures")?;
    let all = snapshot.objects.of(GROUP, KIND);
    let stored = question.source.find("horizontalpodautoscaler", question.name, all, Stored::meta)?.clone();
    ensure!(stored.resource().version != "v1", "autoscaling/v1 leaves out metrics; dump hpa.v2.autoscaling instead");
    let (json, mut diagnosis) = (snapshot.objects.json(&stored), Diagnosis::new(&snapshot));
    let mut subject = Subject { stored: &stored, json: &json, snapshot: &snapshot, diagnosis: &mut diagnosis };
    let (replicas, inspection) = subject.inspect(options, warnings)?;
    diagnosis.conclude(&mut snapshot, question, warnings).await?;

    let (name, can_scale, mut page) = (stored.meta(), !diagnosis.is_blocked(), Page::default());
    let (spec, reference) = (&json["spec"], &json["spec"]["scaleTargetRef"]);
    let target = format!("{}/{}", text(&reference["kind"]), text(&reference["name"]));
    let (min, max) = (spec["minReplicas"].as_i64().unwrap_or(1), &spec["maxReplicas"]);
    let (recommended, desired) = inspection.as_ref().map_or((None, None), |it| (it.recommended, it.desired));
    page.verdict(
        can_scale,
        format_args!("Autoscaler {name} {} scale {target}.", if can_scale { "can" } else { "cannot" }),
    );
    let numbers = [(replicas, "now"), (recommended, "by the metrics"), (desired, "next")];
    let numbers = numbers.into_iter().filter_map(|(number, words)| Some(format!("{} {words}, ", number?)));
    page.line(0, format_args!("Replicas: {}{min} to {max} allowed.", String::from_iter(numbers)));
    let metrics = inspection.map(|it| it.metrics).unwrap_or_default();
    if !metrics.is_empty() {
        page.heading("Metrics");
    }
    for metric in &metrics {
        let asked = metric.replicas.map(|replicas| format!(", which asks for {replicas}")).unwrap_or_default();
        let current = metric.current.as_deref().unwrap_or("unknown");
        page.line(1, format_args!("{}: {current} against a target of {}{asked}", metric.name, metric.target));
    }
    diagnosis.write(&mut page, ["Notes", "What stops it"]);
    let metrics = metrics
        .iter()
        .map(|it| json!({"name": it.name, "current": it.current, "target": it.target, "replicas": it.replicas}));
    let json = || {
        json!({
            "name": name.to_string(), "target": target, "canScale": can_scale, "replicas": replicas,
            "recommended": recommended, "desired": desired, "metrics": Value::from_iter(metrics), "causes": diagnosis.to_json(),
        })
    };
    Ok(Answer::new(question.format, can_scale, page, json))
}
