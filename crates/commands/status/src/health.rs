//! `status` without `--preflight`: what runs now.

use std::collections::{BTreeMap, BTreeSet};

use client::{Client, Config};
use explain::{Page, some_of};
use model::Release;
use serde::Serialize;
use storage_migration::migrator::Summary;

use crate::{
    CommandLine, Component, KUBE_SYSTEM, Product,
    certificates::{self, Certificate},
    controllers::{self, CheckedPod, Replicas, Runners},
    findings::Findings,
    leases::{self, Lease},
    migrations, orphans, permissions,
    pods::{self, ComponentPod},
    server::Server,
};

/// What could not be read is `None`.
#[derive(Serialize)]
pub(crate) struct Health {
    leases: Option<Vec<Lease>>,
    controllers: Option<Runners>,
    migrations: Option<Vec<Summary>>,
    certificates: Vec<Certificate>,
}

impl Health {
    pub(crate) async fn check(
        client: &Client,
        config: &Config,
        server: &Server,
        product: &Product,
        namespace: Option<&str>,
        findings: &mut Findings,
    ) -> Self {
        let migrations = async { migrations::read(client, server.discovery.as_ref()?).await };
        let (pods, record, migrations) =
            tokio::join!(pods::read(client, KUBE_SYSTEM), orphans::read(client), migrations);
        let mut pods = findings.require("controllers", "read the pods of kube-system", pods).unwrap_or_default();
        if let Some(namespace) = namespace.filter(|name| !["", KUBE_SYSTEM].contains(name)) {
            let more = pods::read(client, namespace).await;
            pods.extend(
                findings.require("controllers", &format!("read the pods of {namespace}"), more).unwrap_or_default(),
            );
        }
        pods::judge(&pods, findings);
        let mut all = Component::ALL.map(|component| replicas(component, &pods, server, product));
        let others = checked_pods(None, &pods, server, product);

        let checked = all.iter().flat_map(|it| &it.pods).chain(&others).filter_map(|(_, checked)| checked.as_ref());
        let named = Vec::from_iter(checked.filter_map(|it| it.lease.as_deref()));
        let namespaces = named.iter().filter_map(|key| key.split('/').next()).chain(namespace);
        let namespaces = BTreeSet::from_iter(namespaces.filter(|name| !name.is_empty()).chain([KUBE_SYSTEM]));
        let leases = leases::read(client, &Vec::from_iter(namespaces), &named).await;
        let leases = findings.require("leases", "read the Leases", leases);

        let migrations = findings.require("migrations", "read the migrations", migrations);
        let migrations = migrations.map(|migrations| migrations::judge(migrations, findings));
        if migrations.as_ref().is_some_and(|under_way| !under_way.is_empty()) {
            let [_, manager] = &mut all;
            manager.expected.push(migrations::MIGRATOR);
        }
        let controllers = leases.as_ref().map(|leases| {
            leases::judge(leases, findings);
            controllers::judge(&product.controllers, leases, &all, &others, findings)
        });
        // A failure to read either has been reported.
        if let (Some(leases), Ok(discovery)) = (&leases, &server.discovery) {
            let needs = permissions::of_holders(leases, product, discovery, findings);
            permissions::judge(permissions::denied(client, needs).await, findings);
        }
        if let Some(record) = findings.require("orphans", "read the record of orphans", record) {
            orphans::judge(&record, findings);
        }
        let (certificates, unread) = certificates::read(client, config, &pods);
        certificates::judge(&certificates, &unread, client.now(), findings);
        Self { leases, controllers, migrations, certificates }
    }

    pub(crate) fn write(&self, page: &mut Page) {
        if let Some(leases) = self.leases.as_ref().filter(|leases| !leases.is_empty()) {
            page.heading("Leases");
            leases.iter().for_each(|lease| lease.write(page));
        }
        let mut by_runner = BTreeMap::<_, Vec<_>>::new();
        for (name, runners) in self.controllers.iter().flatten() {
            runners.iter().for_each(|runner| by_runner.entry(runner).or_default().push(name));
        }
        let controllers = by_runner.iter().map(|(runner, names)| match names.len() {
            ..=3 => format!("{runner}: {}", some_of(names)),
            many => format!("{runner}: {many} controllers"),
        });
        section(page, "Controllers", controllers);
        let migrations = self.migrations.iter().flatten().map(|Summary { name, resource, message, .. }| {
            format!("{name} ({resource}): {}", if message.is_empty() { "no progress reported" } else { message })
        });
        section(page, "Migrations under way", migrations);
        let certificates =
            self.certificates.iter().map(|it| format!("{}: until {}", it.name, it.expires.strftime("%F")));
        section(page, "Certificates", certificates);
    }
}

fn section(page: &mut Page, heading: &str, lines: impl Iterator<Item = String>) {
    for (number, line) in lines.enumerate() {
        if number == 0 {
            page.heading(heading);
        }
        page.line(1, line);
    }
}

fn bare(component: Option<Component>, release: Release) -> CommandLine<'static> {
    CommandLine { component, flags: &[], release, reads_files: false, scheduler_config: None }
}

fn checked_pods<'a>(
    component: Option<Component>,
    pods: &'a [ComponentPod],
    server: &Server,
    product: &Product,
) -> Vec<CheckedPod<'a>> {
    let check = |pod: &'a ComponentPod| {
        // The scheduler's file may name its Lease. The manager's files are keys, which tell nothing here.
        let reads_files = pod.is_local && component == Some(Component::Scheduler);
        let bare = bare(component.or(pod.invoked_as), server.release());
        (pod, pod.flags.as_deref().map(|flags| (product.check)(&CommandLine { flags, reads_files, ..bare })))
    };
    pods.iter().filter(|pod| pod.component == component).map(check).collect()
}

fn replicas<'a>(component: Component, pods: &'a [ComponentPod], server: &Server, product: &Product) -> Replicas<'a> {
    let pods = checked_pods(Some(component), pods, server, product);
    // Gates can turn off the controllers of newer releases, so where the flags show, they decide about those.
    let release = if pods.iter().any(|(_, checked)| checked.is_some()) { features::OLDEST } else { server.release() };
    Replicas { component, expected: (product.check)(&bare(Some(component), release)).by_default, pods }
}
