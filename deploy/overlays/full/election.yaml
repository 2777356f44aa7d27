# Lease renewals get the level that is set aside for them, so that a busy server does not cost a leader its Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: election.sternpost
  labels: {app.kubernetes.io/name: sternpost}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 150
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: User, user: {name: sternpost}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: [get, create, update]}
