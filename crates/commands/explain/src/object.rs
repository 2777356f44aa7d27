//! `explain KIND/NAME`: finds the question that the kind stands for.

use anyhow::{Result, anyhow, bail};

use crate::cluster::{Source, resolve_built_in};
use crate::diagnosis::Question;
use crate::output::{Answer, Format, Warnings};
use crate::{autoscaler, pod, scheduling, service, volume, workload};

const KINDS: &str = "explain takes a pod, a workload, a service, an hpa, a pv or a pvc, or `delete` and any kind";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(mut_args = hide_unused)]
pub struct Args {
    /// A workload, to learn why it is not rolled out or finished; a Service, to learn which pods serve it; or an
    /// autoscaler, to learn why it has this many replicas. Name it as for kubectl: deploy/web, or svc web
    #[arg(value_name = "KIND/NAME", num_args = 1..=2, required = true)]
    words: Vec<String>,

    #[command(flatten)]
    autoscaling: autoscaling::Options,
}

/// Of the autoscaler's flags, only the tolerance changes an answer.
fn hide_unused(flag: clap::Arg) -> clap::Arg {
    let id = flag.get_id().as_str();
    if id.contains("horizontal-pod-autoscaler") && !id.ends_with("tolerance") { flag.hide(true) } else { flag }
}

impl Args {
    pub(crate) fn is_given(&self) -> bool {
        !self.words.is_empty()
    }
}

pub(crate) async fn explain(
    args: &Args,
    scheduler: &scheduling::Options,
    source: &Source,
    format: Format,
    warnings: &mut Warnings,
) -> Result<Answer> {
    let parts = match &args.words[..] {
        [word] => word.split_once('/'),
        [kind, name] if !kind.contains('/') => Some((&**kind, &**name)),
        _ => None,
    };
    let (kind, name) = parts.ok_or_else(|| anyhow!("expected one KIND/NAME, such as deployment/web"))?;
    let resource = resolve_built_in(kind).map_err(|error| match error {
        resource_names::Unresolved::Unknown { nearest, .. } => {
            anyhow!("{KINDS}, not {kind:?}{}", resource_names::suggestion(&nearest))
        }
        error => error.into(),
    })?;
    let question = Question { source, scheduler, name, format };
    match resource.plural.as_str() {
        "pods" => pod::explain(&question, warnings).await,
        "persistentvolumes" | "persistentvolumeclaims" => {
            volume::explain(&volume::Args::named(&resource.plural, name), source, format, warnings).await
        }
        "services" => service::explain(&question, warnings).await,
        "horizontalpodautoscalers" => autoscaler::explain(&args.autoscaling, &question, warnings).await,
        plural if workload::is_workload(plural) => workload::explain(&resource, &question, warnings).await,
        _ => bail!("{KINDS}, not {resource}"),
    }
}
