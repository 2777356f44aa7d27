# The permissions and flow control for ../../static-pod, whose certificate names the user "sternpost".
# Applying this starts nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/instance: full}
resources:
  - ../../base
  - election.yaml
components:
  - ../../components/scheduler
  - ../../components/garbage-collector
  - ../../components/attach-detach
  - ../../components/ttl
  - ../../components/ttl-after-finished
  - ../../components/migrator
  - ../../components/storage-version-gc
patches:
  - target: {kind: Deployment|PodDisruptionBudget|ServiceAccount}
    patch: |
      {$patch: delete, kind: any, metadata: {name: any}}
  - target: {kind: ClusterRoleBinding|RoleBinding}
    patch: |
      - op: replace
        path: /subjects
        value: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: sternpost}]
  - target: {kind: FlowSchema, name: work.sternpost}
    patch: |
      - op: replace
        path: /spec/rules/0/subjects
        value: [{kind: User, user: {name: sternpost}}]
  # Sharing kube-scheduler's Lease keeps the two from ever placing pods at once.
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [kube-scheduler]
          verbs: [get, watch, update]
