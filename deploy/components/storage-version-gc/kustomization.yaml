# Removes departed API servers from StorageVersions.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=storage-version-gc
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [internal.apiserver.k8s.io]
          resources: [storageversions]
          verbs: [get, list, watch]
  - target: {kind: Role, name: read.sternpost}
    patch: |
      # Each API server holds one.
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [internal.apiserver.k8s.io]
          resources: [storageversions]
          verbs: [delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [internal.apiserver.k8s.io]
          resources: [storageversions/status]
          verbs: [patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-storage-migration, sternpost-storageversion-garbage-collector-controller]
          verbs: [get, watch, update]
