{{/* Takes root and workload. The pod of a Deployment, or of the migration. */}}
{{- define "tollway.pod" -}}
{{- $values := .root.Values -}}
{{- $workload := .workload -}}
{{- $options := $workload.options -}}
{{- $serves := ne $workload.service "migrate" -}}
{{- $isIdle := eq $workload.service "operator" -}}
metadata:
  labels: {{- merge dict $workload.selector (include "tollway.labels" .root | fromYaml) $options.podLabels | toYaml | nindent 4 }}
  annotations:
    # A new configuration makes new pods.
    checksum/config: {{ include "tollway.config" .root | sha256sum | quote }}
    {{- with $options.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  restartPolicy: {{ ternary "Always" "Never" $serves }}
  # With no token, a pod cannot ask the API for another's Secret.
  automountServiceAccountToken: {{ $options.automountServiceAccountToken | default false }}
  enableServiceLinks: false
  # The drain, the gateway's 5 s before it, and time to close connections and flush traces.
  terminationGracePeriodSeconds: {{ dig "ops" "drainSeconds" 28 $values.settings | ceil | add 15 }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $field, $value := pick $options "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
  {{- if $value }}{{ dict $field $value | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- toYaml $workload.selector | nindent 10 }}
  {{- /* A native sidecar outlives the drain, and does not keep a Job from completing. */}}
  {{- $early := $options.initContainers | default list }}
  {{- range $options.sidecars }}{{ $early = append $early (set . "restartPolicy" "Always") }}{{ end }}
  {{- with $early }}
  initContainers: {{- include "tollway.containers" . | trim | nindent 4 }}
  {{- end }}
  containers:
    - name: {{ $workload.service }}
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- if $isIdle }}
      command: [sleep, infinity]
      {{- else }}
      command: [tollway]
      args: {{ toJson $workload.args }}
      {{- end }}
      env:
        {{- range $name, $value := $workload.env }}
        - name: {{ quote $name }}
          {{ ternary "valueFrom" "value" (kindIs "map" $value) }}: {{ toJson $value }}
        {{- end }}
      {{- if and $serves (not $isIdle) }}
      ports:
        - {name: ops, containerPort: 9402}
        {{- if has "seller" $workload.listeners }}
        - {name: seller, containerPort: 8402}
        {{- end }}
        {{- if has "admin" $workload.listeners }}
        - {name: admin, containerPort: 8403}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: ops}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: ops}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: ops}
        periodSeconds: 5
        timeoutSeconds: 4
      {{- end }}
      {{- if $workload.listeners }}
      # Requests keep coming until every proxy has heard that the pod is leaving.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
      {{- end }}
      resources: {{- toYaml $options.resources | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext: {{- include "tollway.restricted" . | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/tollway/config, readOnly: true}
        - {name: secrets, mountPath: /etc/tollway/secrets, readOnly: true}
        {{- with concat $workload.mounts ($options.volumeMounts | default list) }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- if and $serves $options.extraContainers }}
    {{- include "tollway.containers" $options.extraContainers | trim | nindent 4 }}
    {{- end }}
  volumes:
    - name: config
      configMap:
        name: {{ ternary (include "tollway.name" .root) $workload.name $serves }}
    - name: secrets
      projected:
        defaultMode: 288 # 0440
        sources:
          {{- range $path, $secret := $workload.files }}
          - secret:
              name: {{ quote $secret.name }}
              items: [{key: {{ quote $secret.key }}, path: {{ quote $path }}}]
          {{- end }}
          {{- with ($values.outbound).caConfigMap }}
          - configMap:
              name: {{ quote .name }}
              items: [{key: {{ quote .key }}, path: outbound-ca.crt}]
          {{- end }}
    {{- with concat $workload.volumes ($options.volumes | default list) }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{- define "tollway.restricted" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the operator's containers. One that has no securityContext gets ours. */}}
{{- define "tollway.containers" -}}
{{- range . }}
- {{ set . "securityContext" (.securityContext | default (include "tollway.restricted" . | fromYaml)) | toJson }}
{{- end }}
{{- end }}
