//! The controllers while they may not write: in shadow beside the real kube-controller-manager, and as standbys.

mod beside_stock;
mod chores;
mod replica;
mod standby;
mod workloads;

scenarios! { in
    beside_stock,
    standby,
    workloads,
}
