# Generating pods' ResourceClaims, and freeing their devices. Turn off the stock controller first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=resource-claim-controller
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims]
          verbs: [get, list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaimtemplates]
          verbs: [list, watch]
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
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims]
          verbs: [create, update, delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims/status]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceclaims/binding]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods/status]
          verbs: [patch]
      # Lets a claim block its pod's deletion.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods/finalizers]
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
          resourceNames: [sternpost-storage, sternpost-resourceclaim-controller]
          verbs: [get, watch, update]
