# Each controller's rules, by the role that they go in.
# Written by `cargo xtask generate`.
scheduler:
  inBareShadow: true
  readClusterRole:
    - {apiGroups: [""], resources: [pods, nodes, persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [namespaces, services, replicationcontrollers], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
    - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [patch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [patch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
garbage-collector-controller:
  alias: garbagecollector
  inBareShadow: true
  readClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
  readRole:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [sternpost-orphaned], verbs: [get]}
  writeClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [get, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [""], resources: [configmaps], verbs: [create]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [sternpost-orphaned], verbs: [update]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-garbage-collector], verbs: [get, watch, update]}
persistentvolume-attach-detach-controller:
  alias: attachdetach
  inBareShadow: true
  readClusterRole:
    - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [create, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-attach-detach], verbs: [patch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-attach-detach], verbs: [get, watch, update]}
persistentvolume-binder-controller:
  alias: persistentvolume-binder
  readClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumes/status], verbs: [update]}
    - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumeclaims/status], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-persistentvolume-binder-controller], verbs: [get, watch, update]}
persistentvolume-expander-controller:
  alias: persistentvolume-expander
  readClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-persistentvolume-expander-controller], verbs: [get, watch, update]}
persistentvolumeclaim-protection-controller:
  alias: pvc-protection
  readClusterRole:
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update]}
    - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-persistentvolumeclaim-protection-controller], verbs: [get, watch, update]}
persistentvolume-protection-controller:
  alias: pv-protection
  readClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-persistentvolume-protection-controller], verbs: [get, watch, update]}
volumeattributesclass-protection-controller:
  readClusterRole:
    - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-volumeattributesclass-protection-controller], verbs: [get, watch, update]}
ephemeral-volume-controller:
  alias: ephemeral-volume
  readClusterRole:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
    - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-ephemeral-volume-controller], verbs: [get, watch, update]}
resourceclaim-controller:
  alias: resource-claim-controller
  readClusterRole:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, update, delete]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [update]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage, sternpost-resourceclaim-controller], verbs: [get, watch, update]}
ttl-controller:
  alias: ttl
  inBareShadow: true
  readClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-ttl, sternpost-ttl-controller], verbs: [get, watch, update]}
ttl-after-finished-controller:
  alias: ttl-after-finished
  inBareShadow: true
  readClusterRole:
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [batch], resources: [jobs], verbs: [delete]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-ttl, sternpost-ttl-after-finished-controller], verbs: [get, watch, update]}
storage-version-migrator-controller:
  alias: svm
  inBareShadow: true
  readClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
    - {apiGroups: [storagemigration.k8s.io], resources: [storageversionmigrations], verbs: [watch]}
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [watch]}
    - {nonResourceURLs: [/metrics], verbs: [get]}
  writeClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage-migration, sternpost-storage-version-migrator-controller], verbs: [get, watch, update]}
storageversion-garbage-collector-controller:
  alias: storage-version-gc
  inBareShadow: true
  readClusterRole:
    - {apiGroups: [internal.apiserver.k8s.io], resources: [storageversions], verbs: [get, list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [internal.apiserver.k8s.io], resources: [storageversions], verbs: [delete]}
    - {apiGroups: [internal.apiserver.k8s.io], resources: [storageversions/status], verbs: [patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-storage-migration, sternpost-storageversion-garbage-collector-controller], verbs: [get, watch, update]}
replicaset-controller:
  alias: replicaset
  readClusterRole:
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [apps], resources: [replicasets/status], verbs: [update]}
    - {apiGroups: [apps], resources: [replicasets/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-apps, sternpost-replicaset-controller], verbs: [get, watch, update]}
replicationcontroller-controller:
  alias: replicationcontroller
  readClusterRole:
    - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [replicationcontrollers/status], verbs: [update]}
    - {apiGroups: [""], resources: [replicationcontrollers/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-apps, sternpost-replicationcontroller-controller], verbs: [get, watch, update]}
deployment-controller:
  alias: deployment
  readClusterRole:
    - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [apps], resources: [deployments, deployments/status], verbs: [update]}
    - {apiGroups: [apps], resources: [deployments/finalizers], verbs: [update]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-apps, sternpost-deployment-controller], verbs: [get, watch, update]}
statefulset-controller:
  alias: statefulset
  readClusterRole:
    - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [apps], resources: [statefulsets/status], verbs: [update]}
    - {apiGroups: [apps], resources: [statefulsets/finalizers], verbs: [update]}
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-apps, sternpost-statefulset-controller], verbs: [get, watch, update]}
daemonset-controller:
  alias: daemonset
  readClusterRole:
    - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [apps], resources: [daemonsets/status], verbs: [update]}
    - {apiGroups: [apps], resources: [daemonsets/finalizers], verbs: [update]}
    - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-apps, sternpost-daemonset-controller], verbs: [get, watch, update]}
job-controller:
  alias: job
  readClusterRole:
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [batch], resources: [jobs/status], verbs: [update]}
    - {apiGroups: [batch], resources: [jobs/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-batch, sternpost-job-controller], verbs: [get, watch, update]}
cronjob-controller:
  alias: cronjob
  readClusterRole:
    - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [batch], resources: [cronjobs/status], verbs: [update]}
    - {apiGroups: [batch], resources: [cronjobs/finalizers], verbs: [update]}
    - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-batch, sternpost-cronjob-controller], verbs: [get, watch, update]}
endpointslice-controller:
  alias: endpointslice
  readClusterRole:
    - {apiGroups: [""], resources: [services, pods, nodes], verbs: [list, watch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [services/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-network, sternpost-endpointslice-controller], verbs: [get, watch, update]}
endpoints-controller:
  alias: endpoint
  readClusterRole:
    - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods, endpoints], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [endpoints], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-network, sternpost-endpoints-controller], verbs: [get, watch, update]}
endpointslice-mirroring-controller:
  alias: endpointslicemirroring
  readClusterRole:
    - {apiGroups: [""], resources: [services, endpoints], verbs: [list, watch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [endpoints/finalizers], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-network, sternpost-endpointslice-mirroring-controller], verbs: [get, watch, update]}
service-cidr-controller:
  readClusterRole:
    - {apiGroups: [networking.k8s.io], resources: [servicecidrs, ipaddresses], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [networking.k8s.io], resources: [servicecidrs, servicecidrs/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-network, sternpost-service-cidr-controller], verbs: [get, watch, update]}
serviceaccount-controller:
  alias: serviceaccount
  readClusterRole:
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [""], resources: [serviceaccounts], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-serviceaccount-controller], verbs: [get, watch, update]}
root-ca-certificate-publisher-controller:
  alias: root-ca-cert-publisher
  readClusterRole:
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [configmaps], verbs: [create]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-root-ca-certificate-publisher-controller], verbs: [get, watch, update]}
serviceaccount-token-controller:
  alias: serviceaccount-token
  readClusterRole:
    - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [secrets], verbs: [update, delete]}
    - {apiGroups: [""], resources: [serviceaccounts], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-serviceaccount-token-controller], verbs: [get, watch, update]}
legacy-serviceaccount-token-cleaner-controller:
  alias: legacy-service-account-token-cleaner
  readClusterRole:
    - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list]}
  readRole:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-apiserver-legacy-service-account-token-tracking], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [secrets], verbs: [patch, delete]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-legacy-serviceaccount-token-cleaner-controller], verbs: [get, watch, update]}
certificatesigningrequest-approving-controller:
  alias: csrapproving
  readClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
    - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kube-apiserver-client-kubelet], verbs: [approve]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-certificatesigningrequest-approving-controller], verbs: [get, watch, update]}
certificatesigningrequest-signing-controller:
  alias: csrsigning
  readClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/status], verbs: [update]}
    - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kube-apiserver-client, kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving, kubernetes.io/legacy-unknown], verbs: [sign]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-certificatesigningrequest-signing-controller], verbs: [get, watch, update]}
certificatesigningrequest-cleaner-controller:
  alias: csrcleaner
  readClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [delete]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-certificatesigningrequest-cleaner-controller], verbs: [get, watch, update]}
kube-apiserver-serving-clustertrustbundle-publisher-controller:
  readClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], verbs: [create, update, delete]}
    - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kube-apiserver-serving], verbs: [attest]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-kube-apiserver-serving-clustertrustbundle-publisher-controller], verbs: [get, watch, update]}
podcertificaterequest-cleaner-controller:
  readClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [podcertificaterequests], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [certificates.k8s.io], resources: [podcertificaterequests], verbs: [delete]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-podcertificaterequest-cleaner-controller], verbs: [get, watch, update]}
bootstrap-signer-controller:
  alias: bootstrapsigner
  readClusterRole:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get, list, watch]}
  readRole:
    - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-bootstrap-signer-controller], verbs: [get, watch, update]}
token-cleaner-controller:
  alias: tokencleaner
  readRole:
    - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  writeRole:
    - {apiGroups: [""], resources: [secrets], verbs: [delete]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-identity, sternpost-token-cleaner-controller], verbs: [get, watch, update]}
node-lifecycle-controller:
  alias: nodelifecycle
  readClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [nodes, nodes/status, pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes, sternpost-node-lifecycle-controller], verbs: [get, watch, update]}
taint-eviction-controller:
  readClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes, sternpost-taint-eviction-controller], verbs: [get, watch, update]}
device-taint-eviction-controller:
  readClusterRole:
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, devicetaintrules], verbs: [get, list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [resource.k8s.io], resources: [devicetaintrules/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes, sternpost-device-taint-eviction-controller], verbs: [get, watch, update]}
node-ipam-controller:
  alias: nodeipam
  readClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes], verbs: [patch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes, sternpost-node-ipam-controller], verbs: [get, watch, update]}
pod-garbage-collector-controller:
  alias: podgc
  readClusterRole:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-nodes, sternpost-pod-garbage-collector-controller], verbs: [get, watch, update]}
namespace-controller:
  alias: namespace
  readClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  writeClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete, deletecollection]}
    - {apiGroups: [""], resources: [namespaces/status, namespaces/finalize], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-tenancy, sternpost-namespace-controller], verbs: [get, watch, update]}
resourcequota-controller:
  alias: resourcequota
  readClusterRole:
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [""], resources: [resourcequotas/status], verbs: [update]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-tenancy, sternpost-resourcequota-controller], verbs: [get, watch, update]}
clusterrole-aggregation-controller:
  alias: clusterrole-aggregation
  readClusterRole:
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [patch, escalate]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-tenancy, sternpost-clusterrole-aggregation-controller], verbs: [get, watch, update]}
validatingadmissionpolicy-status-controller:
  readClusterRole:
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies], verbs: [list, watch]}
  writeClusterRole:
    - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies/status], verbs: [patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-tenancy, sternpost-validatingadmissionpolicy-status-controller], verbs: [get, watch, update]}
disruption-controller:
  alias: disruption
  readClusterRole:
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
    - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [update]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-disruption], verbs: [get, watch, update]}
horizontal-pod-autoscaler-controller:
  alias: horizontalpodautoscaling
  readClusterRole:
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
    - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
    - {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
    - {apiGroups: [external.metrics.k8s.io], resources: ["*"], verbs: [list]}
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  readRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  writeClusterRole:
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers/status], verbs: [update]}
    - {apiGroups: ["*"], resources: ["*/scale"], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  writeRole:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sternpost-autoscaling], verbs: [get, watch, update]}
