//! `status --preflight`: what would stand in the way of replacing the stock components.

mod command_lines;
mod garbage;
mod objects;

use std::path::Path;

use client::Client;

use crate::{KUBE_SYSTEM, Product, findings::Findings, orphans, permissions, pods, server::Server};

pub(crate) async fn check(
    client: &Client,
    server: &Server,
    product: &Product,
    scheduler_config: Option<&Path>,
    findings: &mut Findings,
) {
    let (pods, kubeadm, record) =
        tokio::join!(pods::read(client, KUBE_SYSTEM), command_lines::read_kubeadm(client), orphans::read(client));
    let kubeadm = findings.require("flags", "read kubeadm-config", kubeadm).unwrap_or_default();
    let checked = findings.require("flags", "read the pods of kube-system", pods).map(|pods| {
        let sources = command_lines::sources(&pods, &kubeadm, findings);
        command_lines::check(&sources, product, server.release(), scheduler_config, findings)
    });
    let record = findings.require("garbage", "read the record of orphans", record).unwrap_or_default();
    // Its failure has been reported.
    let Ok(discovery) = &server.discovery else { return };

    let needs = permissions::in_stock_places(&checked.unwrap_or_default(), discovery);
    let (denied, objects, garbage) = tokio::join!(
        permissions::denied(client, needs),
        objects::read(client, discovery),
        garbage::read(client, discovery, &record),
    );
    permissions::judge(denied, findings);
    objects::judge(objects, findings);
    garbage.judge(findings);
}
