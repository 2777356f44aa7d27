//! The allocator's flags, and the sets of ranges that they describe.

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, builder::BoolishValueParser};
use ipnet::IpNet;

use super::cidr_set::CidrSet;

/// kube-controller-manager would not start with more, so the cluster could not be handed back.
const MAX_IPV6_BITS: u8 = 16;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Give each node a range of pod addresses. Without this, the flags below are ignored
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub allocate_node_cidrs: bool,
    /// The addresses of all pods: one range, or one of each family
    #[arg(long, value_name = "CIDRS")]
    pub cluster_cidr: Option<String>,
    /// The addresses of Services, which no node is given
    #[arg(long, value_name = "CIDRS")]
    pub service_cluster_ip_range: Option<String>,
    /// The prefix length of a node's range, in a cluster with one family
    #[arg(long, value_name = "BITS")]
    pub node_cidr_mask_size: Option<u8>,
    /// The prefix length of a node's IPv4 range, by default 24
    #[arg(long, value_name = "BITS")]
    pub node_cidr_mask_size_ipv4: Option<u8>,
    /// The prefix length of a node's IPv6 range, by default 64
    #[arg(long, value_name = "BITS")]
    pub node_cidr_mask_size_ipv6: Option<u8>,
    /// Only RangeAllocator is supported
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator")]
    pub cidr_allocator_type: String,
}

fn is_ipv4(range: &IpNet) -> bool {
    matches!(range, IpNet::V4(_))
}

fn ranges(flag: &str, list: Option<&str>) -> Result<Vec<IpNet>> {
    let Some(list) = list.filter(|list| !list.trim().is_empty()) else { return Ok(Vec::new()) };
    let parse = |text: &str| text.trim().parse().ok().with_context(|| format!("{flag}: {text:?} is not a CIDR"));
    let ranges: Vec<IpNet> = list.split(',').map(parse).collect::<Result<_>>()?;
    let families = ranges.iter().filter(|range| is_ipv4(range)).count();
    ensure!(families <= 1 && ranges.len() - families <= 1, "{flag} has more than one range of a family");
    Ok(ranges.iter().map(IpNet::trunc).collect())
}

impl Options {
    /// Refuses flags that contradict each other.
    pub fn check(&self) -> Result<()> {
        if self.allocate_node_cidrs { self.cidr_sets().map(drop) } else { Ok(()) }
    }

    /// In the order of `--cluster-cidr`.
    pub(super) fn cidr_sets(&self) -> Result<Vec<CidrSet>> {
        let allocator = &self.cidr_allocator_type;
        ensure!(
            allocator == "RangeAllocator",
            "--cidr-allocator-type is {allocator:?}, but only RangeAllocator is supported"
        );
        let clusters = ranges("--cluster-cidr", self.cluster_cidr.as_deref())?;
        ensure!(!clusters.is_empty(), "--allocate-node-cidrs needs --cluster-cidr");
        let services = ranges("--service-cluster-ip-range", self.service_cluster_ip_range.as_deref())?;
        let set = |cluster: &IpNet| {
            let (flag, size) = self.mask_size(cluster, clusters.len() > 1)?;
            let (shortest, longest) = (cluster.prefix_len(), cluster.max_prefix_len());
            let longest = if is_ipv4(cluster) { longest } else { longest.min(shortest + MAX_IPV6_BITS) };
            ensure!(
                (shortest..=longest).contains(&size),
                "{flag} is {size}, but --cluster-cidr {cluster} needs {shortest} to {longest}"
            );
            let mut set = CidrSet::new(*cluster, size);
            services.iter().for_each(|range| set.occupy(range));
            ensure!(set.next_free().is_some(), "--service-cluster-ip-range leaves nothing of --cluster-cidr {cluster}");
            Ok(set)
        };
        clusters.iter().map(set).collect()
    }

    /// The flag that decides it, and its value. Zero means that a flag is not set.
    fn mask_size(&self, cluster: &IpNet, is_dual_stack: bool) -> Result<(&'static str, u8)> {
        let given = |size: Option<u8>| size.filter(|size| *size != 0);
        let ipv4 = ("--node-cidr-mask-size-ipv4", given(self.node_cidr_mask_size_ipv4), 24);
        let ipv6 = ("--node-cidr-mask-size-ipv6", given(self.node_cidr_mask_size_ipv6), 64);
        let ((flag, size, default), (other_flag, other, _)) =
            if is_ipv4(cluster) { (ipv4, ipv6) } else { (ipv6, ipv4) };
        ensure!(
            is_dual_stack || other.is_none(),
            "{other_flag} is set, but --cluster-cidr has no range of that family"
        );
        let Some(general) = given(self.node_cidr_mask_size) else { return Ok((flag, size.unwrap_or(default))) };
        ensure!(!is_dual_stack, "--node-cidr-mask-size cannot be used with a --cluster-cidr of two families");
        ensure!(size.is_none(), "--node-cidr-mask-size cannot be used with {flag}");
        Ok(("--node-cidr-mask-size", general))
    }
}
