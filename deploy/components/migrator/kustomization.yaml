# The storage version migrator. A migration can name any resource, so it may list and patch all, Secrets included.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=svm
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [list]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storagemigration.k8s.io]
          resources: [storageversionmigrations]
          verbs: [watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [apiextensions.k8s.io]
          resources: [customresourcedefinitions]
          verbs: [watch]
      # They name the key that an API server encrypts with.
      - op: add
        path: /rules/-
        value:
          nonResourceURLs: [/metrics]
          verbs: [get]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-storage-migration, sternpost-storage-version-migrator-controller]
          verbs: [get, watch, update]
