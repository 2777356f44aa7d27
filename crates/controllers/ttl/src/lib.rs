//! Two small controllers that share only a name: one tells kubelets how long to cache, one deletes finished Jobs.

pub mod finished;
pub mod node;
