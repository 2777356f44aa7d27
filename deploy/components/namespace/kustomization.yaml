# Namespace deletion. It may list and delete anything, Secrets included.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=namespace
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [namespaces]
          verbs: [get]
      # Shows whether discovery has omitted a resource.
      - op: add
        path: /rules/-
        value:
          apiGroups: [apiextensions.k8s.io]
          resources: [customresourcedefinitions]
          verbs: [get]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*"]
          verbs: [delete, deletecollection]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [namespaces/status, namespaces/finalize]
          verbs: [update]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-tenancy, sternpost-namespace-controller]
          verbs: [get, watch, update]
