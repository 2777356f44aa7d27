//! The files under `deploy/`, applied to a real API server. No kubelet runs, so the binary is started as one would
//! start it: with the pod's arguments, mounts and identity.

mod chart;
mod chores;
mod cluster;
mod installation;
mod kubeadm;
mod monitoring;
mod overlays;
mod pod;
mod prometheus;

scenarios! { in
    chart,
    kubeadm,
    monitoring,
    overlays,
}
