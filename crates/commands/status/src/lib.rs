//! `sternpost status`, and with `--preflight` whether a cluster can switch. Its only writes are access reviews.
//!
//! ```text
//! API server, this node's files ──read──▶ plain data ──judge──▶ Findings ──▶ text or JSON
//! ```
//!
//! Each module reads one thing and judges it in a function that does no I/O. What could not be read becomes a finding
//! of its own, so it never passes for health.

mod certificates;
mod controllers;
mod findings;
mod health;
mod leases;
mod migrations;
mod orphans;
mod permissions;
mod pods;
mod preflight;
mod product;
mod read;
mod server;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use client::{Client, Config, ConnectionFlags};
use explain::{Answer, Format, Page, Warnings};
use serde_json::json;

pub use self::product::{Checked, CommandLine, Component, Controller, Holder, Permission, Product, User};
use self::{findings::Findings, health::Health, server::Server};

const KUBE_SYSTEM: &str = "kube-system";

/// Show who runs each controller and what needs attention, or check that a cluster can switch
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Args {
    /// Name what would stand in the way of replacing the stock scheduler and controller manager
    #[arg(long)]
    preflight: bool,

    /// A copy of the scheduler's configuration file, to check in place of the one on its node
    #[arg(long, value_name = "FILE", requires = "preflight")]
    config: Option<PathBuf>,

    /// Where sternpost's Leases and pods are, besides kube-system
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

/// Prints the answer. Exits with 0 if all is well, 1 for a problem, and 2 for an error or if something was not seen.
pub async fn run(args: Args, product: Product) -> ExitCode {
    let mut warnings = Warnings::default();
    let answer = answer(&args, &product, &mut warnings).await;
    warnings.print();
    match answer.and_then(|answer| answer.print(&warnings)) {
        Ok(is_well) => ExitCode::from(u8::from(!is_well)),
        Err(error) => {
            explain::complain("error", &format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

async fn answer(args: &Args, product: &Product, warnings: &mut Warnings) -> Result<Answer> {
    let config = Config::for_command(&args.connection)?;
    let client = Client::new(&config, None).await?;
    let (server, mut findings) = (Server::read(&client).await?, Findings::default());
    server.judge(product.oldest_supported, &mut findings);
    let health = if args.preflight {
        preflight::check(&client, &server, product, args.config.as_deref(), &mut findings).await;
        None
    } else {
        Some(Health::check(&client, &config, &server, product, args.namespace.as_deref(), &mut findings).await)
    };

    let (noun, heading) = if args.preflight { ("obstacle", "Obstacles") } else { ("problem", "Problems") };
    let mut page = Page::default();
    findings.write_verdict(&mut page, noun);
    server.write(&mut page);
    health.iter().for_each(|health| health.write(&mut page));
    findings.write(&mut page, heading);
    findings.warnings.iter().for_each(|warning| warnings.add(warning));
    let json = || {
        let mut json = health.as_ref().map_or_else(|| json!({}), |health| json!(health));
        (json["ok"], json["server"]) = (findings.is_well().into(), json!(server));
        (json["problems"], json["unseen"]) = (json!(findings.problems), json!(findings.unseen));
        json
    };
    let format = if args.output == Output::Json { Format::Json } else { Format::Text };
    let gap = (!findings.unseen.is_empty()).then(|| "the answer is incomplete".to_owned());
    Ok(Answer::new(format, findings.is_well(), page, json).with_gap(gap))
}
