# Evicts pods whose devices have a NoExecute taint.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=device-taint-eviction-controller
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims, resourceslices, devicetaintrules]
          verbs: [get, list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods/status]
          verbs: [patch]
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
          resources: [devicetaintrules/status]
          verbs: [patch]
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
          resourceNames: [sternpost-nodes, sternpost-device-taint-eviction-controller]
          verbs: [get, watch, update]
