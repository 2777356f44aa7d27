{{- $name := include "sternpost.name" . }}
# The level of kube-scheduler and kube-controller-manager. A shadow does not queue with the controllers that it watches.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: work.{{ $name }}
  labels: {{ include "sternpost.labels" . }}
spec:
  priorityLevelConfiguration: {name: {{ ternary "workload-low" "workload-high" .Values.shadow }}}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- if not .Values.shadow }}
---
# A busy server must not cost a leader its Lease. Kubernetes sees to that only for accounts in kube-system.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: election.{{ $name }}
  labels: {{ include "sternpost.labels" . }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 150
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: [get, create, update]}
{{- end }}
