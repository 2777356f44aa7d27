# Publishes the API server's CA as a ClusterTrustBundle. Turn off the stock controller first.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=kube-apiserver-serving-clustertrustbundle-publisher-controller
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [clustertrustbundles]
          verbs: [list, watch]
      # Shows whether the stock controller is running too.
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [pods]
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
          apiGroups: [certificates.k8s.io]
          resources: [clustertrustbundles]
          verbs: [create, update, delete]
      - op: add
        path: /rules/-
        value:
          apiGroups: [certificates.k8s.io]
          resources: [signers]
          resourceNames: [kubernetes.io/kube-apiserver-serving]
          verbs: [attest]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-identity, sternpost-kube-apiserver-serving-clustertrustbundle-publisher-controller]
          verbs: [get, watch, update]
