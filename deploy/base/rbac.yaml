# Components append their rules to these four roles. Whatever can change the cluster goes in the two named "write",
# which the shadow overlay leaves out.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sternpost
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: read.sternpost
rules:
  # Checks who is asking for /metrics. A review is a question, and is not stored.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: read.sternpost
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read.sternpost}
subjects:
  - {kind: ServiceAccount, name: sternpost, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: read.sternpost
  namespace: kube-system
rules:
  # The cluster's client CAs.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: read.sternpost
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: read.sternpost}
subjects:
  - {kind: ServiceAccount, name: sternpost, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: write.sternpost
rules: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: write.sternpost
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: write.sternpost}
subjects:
  - {kind: ServiceAccount, name: sternpost, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: write.sternpost
  namespace: kube-system
rules:
  # Leader election. RBAC cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: write.sternpost
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: write.sternpost}
subjects:
  - {kind: ServiceAccount, name: sternpost, namespace: kube-system}
