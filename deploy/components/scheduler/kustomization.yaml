# The scheduler. Its Lease depends on its profiles, so the overlay grants that.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=scheduler
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods, nodes, persistentvolumes, persistentvolumeclaims]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [namespaces, services, replicationcontrollers]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [apps]
          resources: [replicasets, statefulsets]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [policy]
          resources: [poddisruptionbudgets]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [deviceclasses, resourceslices, devicetaintrules]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods/binding]
          verbs: [create]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods/status, persistentvolumes, persistentvolumeclaims]
          verbs: [patch]
      # Preemption.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims, resourceclaims/status]
          verbs: [patch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims/binding]
          verbs: [patch]
      # Extended resources from a DeviceClass.
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims]
          verbs: [create, delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [events.k8s.io]
          resources: [events]
          verbs: [create, patch]
