//! Gauges that count objects as a watch reports them.

/// A series ends with its last object, since the labels come from users.
pub(crate) fn count<const N: usize>(family: &metrics::Gauges<N>, labels: [&str; N], change: i64) {
    if family.with(labels).inc_by(change) + change == 0 {
        family.remove(labels);
    }
}
