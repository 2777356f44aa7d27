//! kubectl's flags for choosing a cluster and a user, which every command takes.

use std::path::PathBuf;

// clap copies global values up to the program's own flags, so these must not share an id with one of those.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct ConnectionFlags {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(id = "source_kubeconfig", long = "kubeconfig", global = true, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(id = "source_context", long = "context", global = true, value_name = "NAME")]
    pub(super) context: Option<String>,
}

impl ConnectionFlags {
    /// The ids of the flags that make sense only with a server. An alias often adds `--kubeconfig` to every command.
    pub const NEED_A_SERVER: &[&str] = &["source_context"];
}
