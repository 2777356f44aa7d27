# Keeping claims that pods use.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=pvc-protection
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumeclaims]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumeclaims]
          verbs: [update]
      # Reports since when a claim is unused.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumeclaims/status]
          verbs: [update]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-storage, sternpost-persistentvolumeclaim-protection-controller]
          verbs: [get, watch, update]
