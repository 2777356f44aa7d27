# Keeping VolumeAttributesClasses that are in use.
# Written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sternpost}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --controllers=volumeattributesclass-protection-controller
  - target: {kind: ClusterRole, name: read.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [persistentvolumes, persistentvolumeclaims]
          verbs: [list, watch]
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [volumeattributesclasses]
          verbs: [get, list, watch]
  - target: {kind: ClusterRole, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [storage.k8s.io]
          resources: [volumeattributesclasses]
          verbs: [update]
  - target: {kind: Role, name: write.sternpost}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          resourceNames: [sternpost-storage, sternpost-volumeattributesclass-protection-controller]
          verbs: [get, watch, update]
