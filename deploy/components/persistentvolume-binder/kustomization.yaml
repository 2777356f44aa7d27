# Binding claims to volumes, and releasing volumes. Turn off the stock controller first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=persistentvolume-binder
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumes, persistentvolumeclaims]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [storageclasses]
          verbs: [list, watch]
      # Shows whether the stock controller is running too.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [events]
          verbs: [list, watch]
  - target: {kind: Role, name: read.sternpost}
    patch: |
      # Shows whether the stock controller is running too.
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [kube-controller-manager]
          verbs: [get]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumes, persistentvolumes/status]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumeclaims, persistentvolumeclaims/status]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [events]
          verbs: [create, patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-storage, sternpost-persistentvolume-binder-controller]
          verbs: [get, watch, update]
