//! kubectl's flags for choosing a cluster and a user, which every command takes. An empty value is no value.

use std::{fmt, path::PathBuf};

use clap::builder::BoolishValueParser;

use super::entries::{Entries, Pem};

// clap copies global values up to the program's own flags, so these must not share an id with one of those.
#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct ConnectionFlags {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(id = "source_kubeconfig", long = "kubeconfig", global = true, value_name = "FILE", help_heading = HEADING)]
    pub(super) kubeconfig: Option<String>,

    /// The kubeconfig's context [default: its current one]
    #[arg(id = "source_context", long = "context", global = true, value_name = "NAME", help_heading = HEADING)]
    pub(super) context: Option<String>,

    /// The kubeconfig's user [default: the context's]
    #[arg(long, global = true, value_name = "NAME", help_heading = HEADING)]
    pub(super) user: Option<String>,

    /// The API server's address, in place of the kubeconfig's
    #[arg(short, long, global = true, value_name = "URL", help_heading = HEADING)]
    pub(super) server: Option<String>,

    /// A bearer token, in place of the kubeconfig's
    #[arg(long, global = true, value_name = "TOKEN", allow_hyphen_values = true, help_heading = HEADING)]
    token: Option<String>,

    /// Act as this user or service account
    #[arg(long = "as", global = true, value_name = "USER", help_heading = HEADING)]
    as_user: Option<String>,

    /// With --as, act in this group; may be repeated
    #[arg(long, global = true, value_name = "GROUP", help_heading = HEADING)]
    as_group: Vec<String>,

    /// With --as, act with this UID
    #[arg(long, global = true, value_name = "UID", help_heading = HEADING)]
    as_uid: Option<String>,

    /// The certificates of the server's CA
    #[arg(long, global = true, value_name = "FILE", help_heading = HEADING)]
    certificate_authority: Option<String>,

    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", help_heading = HEADING)]
    client_certificate: Option<String>,

    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE", help_heading = HEADING)]
    client_key: Option<String>,

    /// The name that the server's certificate must have [default: the address's]
    #[arg(long, global = true, value_name = "NAME", help_heading = HEADING)]
    tls_server_name: Option<String>,

    /// Accept any certificate from the server, which lets an impostor read the credentials
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = HEADING)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    insecure_skip_tls_verify: Option<bool>,
}

const HEADING: &str = "Connection";

impl ConnectionFlags {
    /// The ids of the flags that would seem to change an answer from a dump. An alias often adds the others.
    pub const NEED_A_SERVER: &[&str] = &["source_context", "user", "server", "token", "as_user", "as_group", "as_uid"];

    pub(super) fn with_server(server: Option<String>) -> Self {
        Self { server, ..Self::default() }
    }

    /// Replaces each field that a flag gives.
    pub(super) fn apply(&self, Entries { cluster, user, .. }: &mut Entries) {
        let replace = |field: &mut String, flag: &Option<String>| {
            if let Some(value) = given(flag) {
                *field = value.into();
            }
        };
        let file = |flag: &Option<String>| given(flag).map(|path| Pem::File(PathBuf::from(path)));
        // The name and the trust belong to the address and to each other.
        if given(&self.server).is_some() {
            cluster.tls_server_name.clear();
        }
        let (authority, insecure) = (file(&self.certificate_authority), self.insecure_skip_tls_verify == Some(true));
        if authority.is_some() || insecure {
            (cluster.certificate_authority, cluster.insecure_skip_tls_verify) = (authority, insecure);
        }
        replace(&mut cluster.server, &self.server);
        replace(&mut cluster.tls_server_name, &self.tls_server_name);

        user.token_file.take_if(|_| given(&self.token).is_some());
        replace(&mut user.token, &self.token);
        user.client_certificate = file(&self.client_certificate).or(user.client_certificate.take());
        user.client_key = file(&self.client_key).or(user.client_key.take());
        replace(&mut user.as_user, &self.as_user);
        replace(&mut user.as_uid, &self.as_uid);
        if !self.as_group.is_empty() {
            user.as_groups.clone_from(&self.as_group);
        }
    }
}

pub(super) fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

/// The token and the address may hold secrets.
impl fmt::Debug for ConnectionFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut flags = f.debug_struct("ConnectionFlags");
        flags.field("kubeconfig", &self.kubeconfig).field("context", &self.context).finish_non_exhaustive()
    }
}
