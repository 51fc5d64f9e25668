{{/* At most 30 letters, so that the HPA which KEDA names after a worker has at most 63. */}}
{{- define "tollway.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-tollway") (contains "tollway" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 30 -}}
{{- printf "%s-%s" (trunc 23 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* Takes a network. A CAIP-2 id is neither a valid name nor a valid label. */}}
{{- define "tollway.alias" -}}
{{- .alias | default (regexReplaceAll "[^a-z0-9]+" (lower .id) "-" | trunc 16 | trimSuffix "-") -}}
{{- end }}

{{/* Takes a network and a number. The file, or else the variable, with another treasury's key. */}}
{{- define "tollway.otherKey" -}}
{{- printf "TREASURY_KEY_%s_%d" (include "tollway.alias" (first .) | upper | replace "-" "_") (last .) -}}
{{- end }}

{{- define "tollway.roles" -}}
["seller", "admin", "coordinator", "puller", "burner", "poller", "minter", "recorder", "operator"]
{{- end }}

{{/* The component whose pods serve the admin API. */}}
{{- define "tollway.adminComponent" -}}
{{- if .Values.admin.separate }}admin{{ else }}gateway{{ end -}}
{{- end }}

{{- define "tollway.selector" -}}
app.kubernetes.io/name: tollway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tollway.labels" -}}
{{ include "tollway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The annotations of what the migration's pod needs, before the release's own objects exist. */}}
{{- define "tollway.beforeMigration" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: "-1"
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* Takes a network. The name of the file, and of the variable, with its authorizer keys. */}}
{{- define "tollway.authorizerKeys" -}}
{{- printf "AUTHORIZER_KEYS_%s" (include "tollway.alias" . | upper | replace "-" "_") -}}
{{- end }}
