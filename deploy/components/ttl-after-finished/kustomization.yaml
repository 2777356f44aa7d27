# Deletes finished Jobs when their TTL ends.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=ttl-after-finished
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [batch]
          resources: [jobs]
          verbs: [get, list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [batch]
          resources: [jobs]
          verbs: [delete]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-ttl, sternpost-ttl-after-finished-controller]
          verbs: [get, watch, update]
