{{- if (.Values.database.roles).enabled }}
{{- $workload := include "tollway.workload" (dict "root" . "service" "operator") | fromJson }}
# No service's role can do all that the commands do. This pod's can, so it runs only when wanted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $workload.name }}
  labels: {{- merge (include "tollway.labels" . | fromYaml) $workload.selector | toYaml | nindent 4 }}
spec:
  replicas: {{ dig "operator" "replicas" 0 .Values.services | int }}
  selector:
    matchLabels: {{- toYaml $workload.selector | nindent 6 }}
  template: {{- include "tollway.pod" (dict "root" . "workload" $workload) | nindent 4 }}
{{- end }}
