//! What each question reads.

/// What the simulated controllers and admission read.
const SIMULATED: &str = "nodes pods namespaces services serviceaccounts replicationcontrollers replicasets deployments \
    statefulsets daemonsets controllerrevisions jobs cronjobs horizontalpodautoscalers poddisruptionbudgets \
    resourcequotas limitranges priorityclasses runtimeclasses persistentvolumeclaims persistentvolumes storageclasses \
    csidrivers csinodes csistoragecapacities volumeattachments resourceclaims resourceclaimtemplates deviceclasses \
    resourceslices mutatingwebhookconfigurations validatingwebhookconfigurations mutatingadmissionpolicies \
    mutatingadmissionpolicybindings validatingadmissionpolicies validatingadmissionpolicybindings";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose<'a> {
    /// The records that attaching reads.
    Attaching,
    /// The scheduler's records, with this pod whole and its namespace's warning events.
    Pod(&'a str),
    /// These resources whole, in one namespace, and the nodes. The first is that of the object in question.
    /// [`Snapshot::complete`](super::Snapshot::complete) adds the scheduler's records.
    Namespace(&'a [&'a str]),
    /// The scheduler's records, and whole what the controllers read.
    Simulation,
    /// As for a simulation, and the metadata of all else.
    Deletion,
}

impl Purpose<'_> {
    /// Whether the objects of this built-in resource are kept whole.
    pub(super) fn keeps(self, plural: &str) -> bool {
        match self {
            Self::Attaching => false,
            Self::Pod(_) => matches!(plural, "pods" | "events"),
            Self::Namespace(plurals) => plurals.contains(&plural),
            Self::Deletion if matches!(plural, "customresourcedefinitions" | "apiservices") => true,
            Self::Simulation | Self::Deletion => SIMULATED.split(' ').any(|it| it == plural),
        }
    }

    /// Whether the whole objects are only those of one namespace, while records are of all.
    pub(super) fn is_local(self) -> bool {
        matches!(self, Self::Pod(_) | Self::Namespace(_))
    }
}
