# Approves kubelets' requests for client certificates.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=csrapproving
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [certificatesigningrequests]
          verbs: [get, list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [certificatesigningrequests/approval]
          verbs: [update]
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [signers]
          resourceNames: [kubernetes.io/kube-apiserver-client-kubelet]
          verbs: [approve]
      - op: add
        path: /rules/-
        value:
          apiGroups: [authorization.k8s.io]
          resources: [subjectaccessreviews]
          verbs: [create]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-identity, sternpost-certificatesigningrequest-approving-controller]
          verbs: [get, watch, update]
