{{- $name := include "sternpost.name" . }}
{{- $labels := include "sternpost.labels" . }}
{{- $config := include "sternpost.schedulerConfig" . }}
{{- $isSet := dict "replicas" (not (kindIs "invalid" .Values.replicas)) "priority" (kindIs "string" .Values.priorityClassName) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  replicas: {{ ternary .Values.replicas (ternary 1 2 .Values.shadow) $isSet.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ set (fromJson $labels) "sternpost/shadow" (toString .Values.shadow) | toJson }}
      # The scheduler reads its file once, so a change must replace the pods.
      annotations: {{ merge (dict "sternpost/config-checksum" (sha256sum $config)) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ ternary .Values.priorityClassName (ternary "" "system-cluster-critical" .Values.shadow) $isSet.priority | quote }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sternpost
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - --secure-port=10259
            - --controllers={{ include "sternpost.controllers" . | fromJson | keys | sortAlpha | join "," }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- if $config }}
            - --config=/etc/sternpost/scheduler.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 15
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 15
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if $config }}
          volumeMounts:
            - {name: config, mountPath: /etc/sternpost, readOnly: true}
      volumes:
        - name: config
          configMap: {name: config.{{ $name }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: config.{{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
data:
  scheduler.yaml: | {{- $config | nindent 4 }}
{{- end }}
{{- if not .Values.shadow }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- end }}
