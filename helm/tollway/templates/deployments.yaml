{{- range include "tollway.workloads" . | fromJsonArray }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- merge (include "tollway.labels" $ | fromYaml) .selector | toYaml | nindent 4 }}
spec:
  {{- if eq $.Values.autoscaling.mode "none" }}
  replicas: {{ int .options.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  template: {{- include "tollway.pod" (dict "root" $ "workload" .) | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
{{- end }}
