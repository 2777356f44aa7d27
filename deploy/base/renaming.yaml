# Makes the FlowSchema follow the account when an overlay renames it.
namePrefix:
  - {kind: FlowSchema, path: spec/rules/subjects/serviceAccount/name}
nameSuffix:
  - {kind: FlowSchema, path: spec/rules/subjects/serviceAccount/name}
