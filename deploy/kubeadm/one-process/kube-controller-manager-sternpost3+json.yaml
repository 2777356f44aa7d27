# Beside the other patches, this runs the scheduler in the manager's process. Apply bindings.yaml first.
- op: add
  path: /spec/containers/0/command/-
  value: --controllers=scheduler
