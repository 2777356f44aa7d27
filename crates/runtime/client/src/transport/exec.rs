//! One run of an exec plugin, as in client-go's `plugin/pkg/client/auth/exec`. No error quotes the plugin's arguments,
//! environment or output.

use std::{
    io::{ErrorKind, IsTerminal},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;
use jiff::Timestamp;
use serde_json::json;
use tls::Identity;
use tokio::{io::AsyncReadExt, process::Command};

use crate::config::{
    InteractiveMode, Plugin, bearer,
    document::{self, text},
};

const MAX_OUTPUT: u64 = 1 << 20;
/// What a plugin in Go prints for a time that it has not set.
const GO_ZERO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);

pub(super) struct ExecCredential {
    pub(super) bearer: Option<HeaderValue>,
    pub(super) identity: Option<Identity>,
    pub(super) expiry: Option<Timestamp>,
}

/// The plugin shares our standard error, where it may prompt. It is killed if the future is dropped.
pub(super) async fn run(plugin: &Plugin) -> Result<ExecCredential> {
    let name = plugin.command.display();
    // A pipe holds the command's own input.
    let interactive = plugin.interactive_mode != InteractiveMode::Never && std::io::stdin().is_terminal();
    ensure!(
        interactive || plugin.interactive_mode != InteractiveMode::Always,
        "the exec plugin {name} has interactiveMode Always, and standard input is not a terminal"
    );
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = cluster.clone();
    }
    let mut child = Command::new(in_our_path(&plugin.command))
        .args(&plugin.args)
        .envs(plugin.env.iter().cloned())
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("the exec plugin {name} was not found{}", hint(&plugin.install_hint)),
            _ => anyhow!("the exec plugin {name} cannot be run: {error}"),
        })?;
    let mut output = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(MAX_OUTPUT).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    ensure!(status.success(), "the exec plugin {name} failed with {status}");
    parse(&output, &plugin.api_version)
        .with_context(|| format!("the exec plugin {name} did not print an ExecCredential"))
}

/// The plugin's `env` may set another `PATH`, which is for the programs that it starts.
fn in_our_path(command: &Path) -> PathBuf {
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).filter(|directory| directory.is_absolute());
    directories.map(|directory| directory.join(command)).find(is_program).unwrap_or_else(|| command.into())
}

/// On one line, and unable to control a terminal.
fn hint(text: &str) -> String {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() { words } else { format!(". {}", words.replace(char::is_control, "\u{fffd}")) }
}

pub(super) fn parse(output: &[u8], api_version: &str) -> Result<ExecCredential> {
    let printed = document::parse(output)?;
    let version = text(&printed, "apiVersion")?;
    ensure!(version.is_empty() || version == api_version, "its apiVersion is not the kubeconfig's {api_version}");
    let field = |key| text(&printed["status"], key).map(|value| Some(value).filter(|value| !value.is_empty()));
    let bearer = field("token")?.map(|token| bearer(&token).context("the token")).transpose()?;
    let (certificate, key) = (field("clientCertificateData")?, field("clientKeyData")?);
    ensure!(certificate.is_some() == key.is_some(), "it has only one of a certificate and a key");
    let identity =
        certificate.zip(key).map(|(chain, key)| Identity::parse(chain.as_bytes(), key.as_bytes())).transpose()?;
    ensure!(bearer.is_some() || identity.is_some(), "its status has neither a token nor a certificate");
    let expiry =
        field("expirationTimestamp")?.map(|time| time.parse().ok().context("expirationTimestamp is not a time"));
    Ok(ExecCredential { bearer, identity, expiry: expiry.transpose()?.filter(|expiry| *expiry != GO_ZERO_TIME) })
}
