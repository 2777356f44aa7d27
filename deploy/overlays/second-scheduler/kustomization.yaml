# Places the pods that have `schedulerName: sternpost`. kube-scheduler goes on placing the rest.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -second-scheduler
labels:
  - pairs: {app.kubernetes.io/instance: second-scheduler}
    includeSelectors: true
resources:
  - ../../base
components:
  - ../../components/scheduler
configMapGenerator:
  - name: config.sternpost
    namespace: kube-system
    files: [scheduler.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --config=/etc/sternpost/scheduler.yaml
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: config, mountPath: /etc/sternpost, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: config, configMap: {name: config.sternpost}}]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-scheduler]
          verbs: [get, watch, update]
