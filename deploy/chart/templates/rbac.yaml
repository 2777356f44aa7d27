{{- $name := include "sternpost.name" . }}
{{- $labels := include "sternpost.labels" . }}
{{- $base := include "sternpost.baseRules" . | fromYaml }}
{{- $controllers := include "sternpost.controllers" . | fromJson }}
{{- $isLimited := and .Values.shadow (not .Values.readEverything) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
{{- range $role := ternary (list "read") (list "read" "write") .Values.shadow }}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $rules := get $base (print $role $kind) | default list }}
{{- range $controller, $entry := $controllers }}
  {{- range get $entry (print $role $kind) | default list }}
    {{- if and $isLimited (has "*" .apiGroups) (has "*" .resources) }}
      {{- $rules = concat $rules (include "sternpost.builtInRules" $ | fromYamlArray) }}
    {{- else if and $isLimited (has "secrets" .resources) }}
      {{- fail (printf "a shadow of %s reads Secrets, which needs readEverything=true" $controller) }}
    {{- else }}
      {{- $rules = append $rules . }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $role }}.{{ $name }}
  {{- if eq $kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels: {{ $labels }}
rules: {{- uniq $rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}.{{ $name }}
  {{- if eq $kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels: {{ $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}.{{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
