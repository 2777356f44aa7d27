# HorizontalPodAutoscalers. Turn off the stock controller in every kube-controller-manager first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=horizontalpodautoscaling
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [autoscaling]
          resources: [horizontalpodautoscalers]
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
          apiGroups: ["*"]
          resources: ["*/scale"]
          verbs: [get]
      - op: add
        path: /rules/-
        value:
          apiGroups: [metrics.k8s.io]
          resources: [pods]
          verbs: [list]
      - op: add
        path: /rules/-
        value:
          apiGroups: [custom.metrics.k8s.io]
          resources: ["*"]
          verbs: [get]
      - op: add
        path: /rules/-
        value:
          apiGroups: [external.metrics.k8s.io]
          resources: ["*"]
          verbs: [list]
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
          apiGroups: [autoscaling]
          resources: [horizontalpodautoscalers/status]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: ["*"]
          resources: ["*/scale"]
          verbs: [update]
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
          resourceNames: [sternpost-autoscaling]
          verbs: [get, watch, update]
