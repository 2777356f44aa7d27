# Lets a shadow follow custom resources and Secrets. RBAC cannot grant metadata alone, so it can then read their contents.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
