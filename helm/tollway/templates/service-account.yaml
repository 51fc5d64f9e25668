{{- if (.Values.serviceAccount).create }}
{{- $name := include "tollway.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "tollway.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
---
# The migration runs before the release's own account is made or changed. A hook is made anew each
# time, which would void the tokens of running pods, so the two cannot be one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-migrate
  labels: {{- include "tollway.labels" . | nindent 4 }}
  annotations: {{ merge (include "tollway.beforeMigration" . | fromYaml) .Values.serviceAccount.annotations | toJson }}
automountServiceAccountToken: false
{{- end }}
