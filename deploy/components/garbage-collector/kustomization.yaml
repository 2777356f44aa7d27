# The garbage collector. Any object can have an owner, so it may read, patch and delete all, Secrets included.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=garbagecollector
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [list, watch]
  - target: {kind: Role, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [sternpost-orphaned]
          verbs: [get]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      # This get covers pods/exec and nodes/proxy, so a shadow lists by name instead.
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [get, patch, delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [events]
          verbs: [create, patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      # The record of orphaned owners is not a manifest, so that deleting an overlay keeps it.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          verbs: [create]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [sternpost-orphaned]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-garbage-collector]
          verbs: [get, watch, update]
