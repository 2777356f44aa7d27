# Aggregated ClusterRoles. It may give any ClusterRole any rule.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=clusterrole-aggregation
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [rbac.authorization.k8s.io]
          resources: [clusterroles]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [rbac.authorization.k8s.io]
          resources: [clusterroles]
          verbs: [patch, escalate]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-tenancy, sternpost-clusterrole-aggregation-controller]
          verbs: [get, watch, update]
