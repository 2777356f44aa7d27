# Deletes old PodCertificateRequests.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=podcertificaterequest-cleaner-controller
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [podcertificaterequests]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [podcertificaterequests]
          verbs: [delete]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-identity, sternpost-podcertificaterequest-cleaner-controller]
          verbs: [get, watch, update]
