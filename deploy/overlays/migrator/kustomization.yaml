# Carries out StorageVersionMigrations, and nothing else.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -migrator
labels:
  - pairs: {app.kubernetes.io/instance: migrator}
    includeSelectors: true
resources:
  - ../../base
components:
  - ../../components/migrator
