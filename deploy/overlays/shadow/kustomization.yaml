# Every controller decides beside the real one and compares. Its roles allow no write.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -shadow
labels:
  - pairs: {app.kubernetes.io/instance: shadow}
    includeSelectors: true
resources:
  - ../../base
# Without garbage-collector and migrator, it cannot read Secrets either.
components:
  - ../../components/scheduler
  - ../../components/garbage-collector
  - ../../components/attach-detach
  - ../../components/ttl
  - ../../components/ttl-after-finished
  - ../../components/migrator
  - ../../components/storage-version-gc
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --shadow}
      - {op: replace, path: /spec/replicas, value: 1}
      - {op: remove, path: /spec/template/spec/priorityClassName}
  # It does not queue with the controllers that it watches.
  - target: {kind: FlowSchema, name: work.sternpost}
    patch: |
      - {op: replace, path: /spec/priorityLevelConfiguration/name, value: workload-low}
  - target: {name: write.sternpost}
    patch: |
      {$patch: delete, kind: any, metadata: {name: any}}
  - target: {kind: PodDisruptionBudget}
    patch: |
      {$patch: delete, kind: any, metadata: {name: any}}
