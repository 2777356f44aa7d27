{{- define "sternpost.name" -}}
{{ ternary .Release.Name (print "sternpost-" .Release.Name) (contains "sternpost" .Release.Name) }}
{{- end }}

{{- define "sternpost.labels" -}}
{{ dict "app.kubernetes.io/name" "sternpost" "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- end }}

{{/* The entries of controllers.yaml that are to run, by name. */}}
{{- define "sternpost.controllers" -}}
{{- $all := .Files.Get "controllers.yaml" | fromYaml }}
{{- $chosen := dict }}
{{- $unknown := .Values.controllers | default list }}
{{- if not (or .Values.shadow .Values.controllers) }}
  {{- fail "with shadow=false, name what is to run, as in controllers={scheduler}" }}
{{- end }}
{{- range $name, $entry := $all }}
  {{- $alias := $entry.alias | default $name }}
  {{- if or (has $name $unknown) (has $alias $unknown) (and $entry.inBareShadow (not $.Values.controllers)) }}
    {{- $_ := set $chosen $name $entry }}
    {{- $unknown = without $unknown $name $alias }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "sternpost has no controller %q. It has %s" (first .) (keys $all | sortAlpha | join ", ")) }}
{{- end }}
{{- toJson $chosen }}
{{- end }}

{{/* The scheduler's file, or nothing if the scheduler is off. */}}
{{- define "sternpost.schedulerConfig" -}}
{{- if (include "sternpost.controllers" . | fromJson).scheduler }}
  {{- $config := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
  {{- $given := .Values.schedulerConfig | default dict }}
  {{- if not (or .Values.shadow $given.profiles) }}
    {{- $_ := set $config "profiles" (list (dict "schedulerName" "sternpost")) }}
    {{- $_ := set $config "leaderElection" (dict "resourceName" "sternpost-scheduler") }}
  {{- end }}
  {{- mergeOverwrite $config $given | toYaml }}
{{- end }}
{{- end }}

{{/* The rule on the scheduler's Leases, whose names depend on its file. */}}
{{- define "sternpost.schedulerLeases" -}}
{{- $config := include "sternpost.schedulerConfig" . | fromYaml }}
{{- $names := list }}
{{- range $config.profiles }}
  {{- $names = append $names (print "sternpost-" (.schedulerName | default "default-scheduler")) }}
{{- end }}
{{- if has "sternpost-default-scheduler" $names }}
  {{- $names = list "kube-scheduler" }}
{{- end }}
{{- with dig "leaderElection" "resourceName" "" $config }}
  {{- $names = list . }}
{{- end -}}
{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson $names }}, verbs: [get, watch, update]}
{{- end }}

{{/* What a shadow gets in place of a rule on every resource: the built-in ones but Secrets. */}}
{{- define "sternpost.builtInRules" -}}
- apiGroups: [""]
  resources: [configmaps, endpoints, events, limitranges, namespaces, nodes, persistentvolumeclaims,
    persistentvolumes, pods, podtemplates, replicationcontrollers, resourcequotas, serviceaccounts, services]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io, apps, autoscaling,
    batch, certificates.k8s.io, coordination.k8s.io, discovery.k8s.io, events.k8s.io,
    flowcontrol.apiserver.k8s.io, internal.apiserver.k8s.io, networking.k8s.io, node.k8s.io, policy,
    rbac.authorization.k8s.io, resource.k8s.io, scheduling.k8s.io, storage.k8s.io, storagemigration.k8s.io]
  resources: ["*"]
  verbs: [list, watch]
{{- end }}

{{/* What every installation needs, in the form of an entry of controllers.yaml. */}}
{{- define "sternpost.baseRules" -}}
readClusterRole: # Checks who is asking for /metrics. A review is a question, and is not stored.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
readRole: # The cluster's client CAs.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
writeRole: # Leader election. RBAC cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if include "sternpost.schedulerConfig" . }}
  - {{ include "sternpost.schedulerLeases" . }}
  {{- end }}
{{- end }}
