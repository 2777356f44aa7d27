//! Keeps Endpoints within their limit. Readers that need every address use EndpointSlices.

use hashbrown::HashSet;

use crate::records::Subset;

const MAX_ADDRESSES: usize = 1000;

/// The ready and the unready.
fn count(subsets: &[Subset]) -> [usize; 2] {
    let members = || subsets.iter().flat_map(|subset| &subset.members);
    [true, false].map(|is_ready| members().filter(|member| member.is_ready == is_ready).count())
}

/// Returns whether there were too many. Ready addresses come first, and each subset keeps its proportion.
///
/// Any choice is as good as another, so what is `listed` stays for as long as it is true.
pub(super) fn truncate(subsets: &mut Vec<Subset>, listed: &[Subset]) -> bool {
    let totals @ [ready, unready] = count(subsets);
    if ready + unready <= MAX_ADDRESSES {
        return false;
    }
    let limits = [ready.min(MAX_ADDRESSES), MAX_ADDRESSES.saturating_sub(ready)];
    if count(listed) == limits && is_part_of(listed, subsets) {
        *subsets = listed.to_vec();
        return true;
    }
    let mut room = limits;
    for subset in subsets.iter_mut() {
        let own = count(std::slice::from_ref(subset));
        let mut quotas = [0, 1].map(|kind| (own[kind] * limits[kind]).div_ceil(totals[kind].max(1)).min(room[kind]));
        room = [0, 1].map(|kind| room[kind] - quotas[kind]);
        subset.members.retain(|member| {
            let quota = &mut quotas[usize::from(!member.is_ready)];
            quota.checked_sub(1).map(|left| *quota = left).is_some()
        });
    }
    subsets.retain(|subset| !subset.members.is_empty());
    true
}

fn is_part_of(part: &[Subset], whole: &[Subset]) -> bool {
    let mut entries: HashSet<_> =
        whole.iter().flat_map(|subset| subset.members.iter().map(move |member| (&subset.ports, member))).collect();
    part.iter().all(|subset| subset.members.iter().all(|member| entries.remove(&(&subset.ports, member))))
}
