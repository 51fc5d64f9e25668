{{- $workload := include "tollway.workload" (dict "root" . "service" "migrate") | fromJson -}}
# A hook runs before the release's own ConfigMap is made or changed, so it brings a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $workload.name }}
  labels: {{- include "tollway.labels" . | nindent 4 }}
  annotations: {{- include "tollway.beforeMigration" . | nindent 4 }}
data:
  tollway.toml: | {{- include "tollway.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $workload.name }}
  labels: {{- include "tollway.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template: {{- include "tollway.pod" (dict "root" . "workload" $workload) | nindent 4 }}
