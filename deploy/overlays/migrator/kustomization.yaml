# Carries out StorageVersionMigrations, and nothing else.
# From Kubernetes 1.37 the stock migrator runs by default, so first give the manager -storage-version-migrator-controller.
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
