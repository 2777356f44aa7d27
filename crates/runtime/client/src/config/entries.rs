//! A kubeconfig's cluster and user, as written but for their paths. They hold secrets, so none is `Debug`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::document::{list, mapping, named, switch, text, texts};

const EXEC_VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Clone, Default)]
pub(super) struct Entries {
    /// The name of the context that chose them.
    pub(super) context: String,
    pub(super) namespace: String,
    pub(super) cluster: Cluster,
    pub(super) user: User,
    pub(super) in_cluster: bool,
}

#[derive(Clone, Default)]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) certificate_authority: Option<Pem>,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) tls_server_name: String,
    pub(super) proxy_url: String,
    /// This and the next are only passed on to an exec plugin.
    pub(super) disable_compression: bool,
    pub(super) exec_config: Value,
}

#[derive(Clone, Default)]
pub(super) struct User {
    pub(super) token: String,
    pub(super) token_file: Option<PathBuf>,
    pub(super) username: String,
    pub(super) password: String,
    pub(super) client_certificate: Option<Pem>,
    pub(super) client_key: Option<Pem>,
    pub(super) exec: Option<Plugin>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) as_user: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: Vec<(String, Vec<String>)>,
}

#[derive(Clone)]
pub(super) enum Pem {
    File(PathBuf),
    Embedded { data: Vec<u8>, kubeconfig: PathBuf },
}

#[derive(Clone)]
pub(super) struct AuthProvider {
    pub(super) name: String,
    pub(super) id_token: String,
}

/// How to run an exec plugin.
#[derive(Clone, PartialEq)]
pub(crate) struct Plugin {
    pub(crate) api_version: String,
    pub(crate) command: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) install_hint: String,
    pub(crate) interactive_mode: InteractiveMode,
    /// What it is told about the cluster, if it asks.
    pub(crate) cluster: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

impl Cluster {
    pub(super) fn read(entry: &Value, kubeconfig: &Path) -> Result<Self> {
        let extension = named(entry, "extensions", EXEC_EXTENSION)?;
        Ok(Self {
            server: text(entry, "server")?,
            certificate_authority: Pem::read(entry, "certificate-authority", kubeconfig)?,
            insecure_skip_tls_verify: switch(entry, "insecure-skip-tls-verify")?,
            tls_server_name: text(entry, "tls-server-name")?,
            proxy_url: text(entry, "proxy-url")?,
            disable_compression: switch(entry, "disable-compression")?,
            exec_config: extension.map(|named| named["extension"].clone()).unwrap_or_default(),
        })
    }
}

impl User {
    pub(super) fn read(entry: &Value, kubeconfig: &Path) -> Result<Self> {
        let (exec, provider) = (mapping(entry, "exec")?, mapping(entry, "auth-provider")?);
        let extra = mapping(entry, "as-user-extra")?;
        let extra_keys = extra.as_object().into_iter().flat_map(|extra| extra.keys());
        let auth_provider =
            AuthProvider { name: text(provider, "name")?, id_token: text(&provider["config"], "id-token")? };
        Ok(Self {
            token: text(entry, "token")?,
            token_file: path(entry, "tokenFile", kubeconfig)?,
            username: text(entry, "username")?,
            password: text(entry, "password")?,
            client_certificate: Pem::read(entry, "client-certificate", kubeconfig)?,
            client_key: Pem::read(entry, "client-key", kubeconfig)?,
            exec: exec.is_object().then(|| Plugin::read(exec, kubeconfig).context("exec")).transpose()?,
            auth_provider: provider.is_object().then_some(auth_provider),
            as_user: text(entry, "as")?,
            as_uid: text(entry, "as-uid")?,
            as_groups: texts(entry, "as-groups")?,
            as_user_extra: extra_keys.map(|key| Ok((key.clone(), texts(extra, key)?))).collect::<Result<_>>()?,
        })
    }
}

impl Pem {
    /// From `<key>-data`, or else the file at `key`.
    fn read(entry: &Value, key: &str, kubeconfig: &Path) -> Result<Option<Self>> {
        let data = tls::decode_base64(&text(entry, &format!("{key}-data"))?);
        let data = data.with_context(|| format!("{key}-data is not base64"))?;
        if data.is_empty() {
            return Ok(path(entry, key, kubeconfig)?.map(Self::File));
        }
        Ok(Some(Self::Embedded { data, kubeconfig: kubeconfig.into() }))
    }

    pub(super) fn file(&self) -> &Path {
        let (Self::File(file) | Self::Embedded { kubeconfig: file, .. }) = self;
        file
    }
}

impl Plugin {
    fn read(exec: &Value, kubeconfig: &Path) -> Result<Self> {
        let (api_version, command) = (text(exec, "apiVersion")?, text(exec, "command")?);
        ensure!(EXEC_VERSIONS.contains(&&*api_version), "apiVersion must be {}", EXEC_VERSIONS.join(" or "));
        ensure!(!command.is_empty(), "command is not set");
        let env = list(exec, "env")?.iter().map(|variable| Ok((text(variable, "name")?, text(variable, "value")?)));
        let env: Vec<_> = env.collect::<Result<_>>()?;
        ensure!(env.iter().all(|(name, _)| !name.is_empty()), "a variable in env has no name");
        Ok(Self {
            api_version,
            // A bare name is looked for in $PATH.
            command: if command.contains('/') { beside(kubeconfig, &command)? } else { command.into() },
            args: texts(exec, "args")?,
            env,
            install_hint: text(exec, "installHint")?,
            interactive_mode: match &*text(exec, "interactiveMode")? {
                "Never" => InteractiveMode::Never,
                "IfAvailable" | "" => InteractiveMode::IfAvailable,
                "Always" => InteractiveMode::Always,
                _ => bail!("interactiveMode must be Never, IfAvailable or Always"),
            },
            cluster: switch(exec, "provideClusterInfo")?.then_some(Value::Null),
        })
    }
}

fn path(entry: &Value, key: &str, kubeconfig: &Path) -> Result<Option<PathBuf>> {
    let path = text(entry, key)?;
    (!path.is_empty()).then(|| beside(kubeconfig, &path)).transpose()
}

/// A relative path starts at the kubeconfig's directory. As in Go, `..` undoes a name even if that is a link.
fn beside(kubeconfig: &Path, path: &str) -> Result<PathBuf> {
    if path.starts_with('/') {
        return Ok(path.into());
    }
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(kubeconfig)?.with_file_name(path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            component => resolved.push(component),
        }
    }
    Ok(resolved)
}
