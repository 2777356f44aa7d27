# The controllers of a bare --shadow decide beside the real ones. Its roles allow no write, and no reading of Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -shadow
labels:
  - pairs: {app.kubernetes.io/instance: shadow}
    includeSelectors: true
resources:
  - ../../base
components:
  - ../../components/scheduler
  - ../../components/attach-detach
  - ../../components/ttl
  - ../../components/ttl-after-finished
  - ../../components/storage-version-gc
  # To compare the collector and the migrator on custom resources and Secrets too, add:
  # - ../../components/read-everything
patches:
  # The components of the collector and the migrator would grant every resource. These are the built-in ones but Secrets.
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps, endpoints, events, limitranges, namespaces, nodes, persistentvolumeclaims,
            persistentvolumes, pods, podtemplates, replicationcontrollers, resourcequotas, serviceaccounts, services]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io, apps, autoscaling,
            batch, certificates.k8s.io, coordination.k8s.io, discovery.k8s.io, events.k8s.io,
            flowcontrol.apiserver.k8s.io, internal.apiserver.k8s.io, networking.k8s.io, node.k8s.io, policy,
            rbac.authorization.k8s.io, resource.k8s.io, scheduling.k8s.io, storage.k8s.io, storagemigration.k8s.io]
          resources: ["*"]
          verbs: [list, watch]
  - target: {kind: Role, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], resourceNames: [sternpost-orphaned], verbs: [get]}
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--controllers=garbagecollector,svm"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --shadow}
      - {op: add, path: /spec/template/metadata/labels/sternpost~1shadow, value: "true"}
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
