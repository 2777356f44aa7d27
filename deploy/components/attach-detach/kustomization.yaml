# Attach-detach. Turn off the stock one in every kube-controller-manager first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=attachdetach
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods, persistentvolumeclaims, persistentvolumes]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [nodes]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [csidrivers, csinodes]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [volumeattachments]
          verbs: [get, list, watch]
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
          resources: [nodes/status]
          verbs: [patch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [volumeattachments]
          verbs: [create, delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [events]
          verbs: [create, patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      # Records that the stock controller was seen.
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-attach-detach]
          verbs: [patch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-attach-detach]
          verbs: [get, watch, update]
