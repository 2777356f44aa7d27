use anyhow::bail;
use clap::{Arg, ArgMatches, value_parser};

/// Flags that share a fate, and the reason for it.
struct Group {
    refused: bool,
    reason: &'static str,
    switches: &'static [&'static str],
    valued: &'static [&'static str],
}

const FLEX_VOLUME_DIRECTORY: &str = "flex-volume-plugin-dir";

const GROUPS: &[Group] = &[
    Group {
        refused: false,
        reason: "no profiles are served",
        switches: &["contention-profiling", "profiling"],
        valued: &[],
    },
    Group {
        refused: false,
        reason: "every metric is always served",
        switches: &[],
        valued: &[
            "allow-metric-labels",
            "allow-metric-labels-manifest",
            "disabled-metrics",
            "show-hidden-metrics-for-version",
        ],
    },
    Group {
        refused: false,
        reason: "every log line goes to standard error at once, at one verbosity",
        switches: &["log-json-split-stream", "log-text-split-stream"],
        valued: &["log-flush-frequency", "log-json-info-buffer-size", "log-text-info-buffer-size", "vmodule"],
    },
    Group {
        refused: false,
        reason: "each resource is read in the form that suits it",
        switches: &[],
        valued: &["kube-api-content-type"],
    },
    Group {
        refused: false,
        reason: "nothing waits for a periodic resync",
        switches: &[],
        valued: &["min-resync-period", "pvclaimbinder-sync-period"],
    },
    Group {
        refused: false,
        reason: "no rule depends on how far the cluster may be rolled back",
        switches: &[],
        valued: &["min-compatibility-version"],
    },
    Group {
        refused: false,
        reason: "controllers start together",
        switches: &[],
        valued: &["controller-start-interval"],
    },
    Group {
        refused: false,
        reason: "no controller here talks to a cloud provider",
        switches: &["configure-cloud-routes"],
        valued: &[
            "cloud-config",
            "cloud-provider",
            "cluster-name",
            "concurrent-service-syncs",
            "external-cloud-volume-plugin",
            "route-reconciliation-period",
        ],
    },
    Group {
        refused: true,
        reason: "controllers move between processes by their sternpost-* Leases",
        switches: &["enable-leader-migration"],
        valued: &["leader-migration-config"],
    },
    Group { refused: true, reason: "FlexVolume drivers are not run", switches: &[], valued: &[FLEX_VOLUME_DIRECTORY] },
    Group {
        refused: true,
        reason: "hostPath volumes are neither provisioned nor deleted",
        switches: &["enable-hostpath-provisioner"],
        valued: &[],
    },
    Group {
        refused: false,
        reason: "volumes are not recycled, and one with that policy fails when it is released",
        switches: &[],
        valued: &[
            "pv-recycler-increment-timeout-nfs",
            "pv-recycler-minimum-timeout-hostpath",
            "pv-recycler-minimum-timeout-nfs",
            "pv-recycler-pod-template-filepath-hostpath",
            "pv-recycler-pod-template-filepath-nfs",
            "pv-recycler-timeout-increment-hostpath",
        ],
    },
];

/// The flags, hidden from `--help`.
pub(crate) fn flags() -> impl Iterator<Item = Arg> {
    let valued = |name: &&'static str| Arg::new(*name).long(*name).hide(true).action(clap::ArgAction::Set);
    let switch = move |name| {
        valued(name)
            .value_parser(value_parser!(bool))
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    };
    GROUPS.iter().flat_map(move |group| group.switches.iter().map(switch).chain(group.valued.iter().map(valued)))
}

/// Installers name the directory whether or not it holds a driver.
fn may_have_flex_drivers(matches: &ArgMatches) -> bool {
    matches.get_one::<String>(FLEX_VOLUME_DIRECTORY).is_some_and(|directory| match std::fs::read_dir(directory) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    })
}

/// A switch that is off, or an empty value, asks for nothing and passes in silence.
pub(crate) fn check_flags(matches: &ArgMatches) -> anyhow::Result<()> {
    for Group { refused, reason, switches, valued } in GROUPS {
        let on = switches.iter().filter(|name| matches.get_one(name) == Some(&true));
        let set = valued.iter().filter(|name| matches.get_one::<String>(name).is_some_and(|value| !value.is_empty()));
        for name in on.chain(set) {
            if *refused && (*name != FLEX_VOLUME_DIRECTORY || may_have_flex_drivers(matches)) {
                bail!("--{name} is not supported: {reason}");
            }
            tracing::warn!("--{name} has no effect: {reason}");
        }
    }
    Ok(())
}
