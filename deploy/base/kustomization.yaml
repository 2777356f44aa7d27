# An identity and a Deployment that run no controller yet. Each of ../components adds one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - flow-control.yaml
  - deployment.yaml
configurations:
  - renaming.yaml
labels:
  - pairs: {app.kubernetes.io/name: sternpost}
    includeSelectors: true
