# PodDisruptionBudgets. Turn off the stock controller in every kube-controller-manager first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=disruption
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [policy]
          resources: [poddisruptionbudgets]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [replicationcontrollers]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [apps]
          resources: [deployments, replicasets, statefulsets]
          verbs: [get, list, watch]
      # A pod's owner may be of any kind.
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*/scale"]
          verbs: [get]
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
          apiGroups: [policy]
          resources: [poddisruptionbudgets/status]
          verbs: [update]
      # Takes back a stale DisruptionTarget condition.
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
          resources: [events]
          verbs: [create, patch]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-disruption]
          verbs: [get, watch, update]
