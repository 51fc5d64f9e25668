{{- /* Rules across fields, and values with no default: the schema must pass values.yaml alone. */ -}}
{{- if not .Values.networks }}{{ fail "networks: expected at least one; see examples/testnet.yaml" }}{{ end -}}
{{- if not (or .Values.nats.urls .Values.nats.urlSecrets) }}{{ fail "nats.urls: expected at least one, or nats.urlSecrets" }}{{ end -}}
{{- if and (hasPrefix "verify" .Values.database.sslMode) (not .Values.database.caSecret) -}}
  {{- fail (printf "database.caSecret: sslMode %s needs the authority's certificate" .Values.database.sslMode) -}}
{{- end -}}
{{- if and (.Values.serviceAccount).annotations (not (.Values.serviceAccount).create) -}}
  {{- fail "serviceAccount.create: expected true, since it has annotations" -}}
{{- end -}}
{{- if dig "migrate" "extraContainers" list .Values.services -}}
  {{- fail "services.migrate.extraContainers: the Job would never complete; use sidecars" -}}
{{- end -}}
{{- with .Values.outbound -}}
  {{- if and .proxyUrl .proxyUrlSecret }}{{ fail "outbound.proxyUrl: expected this or proxyUrlSecret, not both" }}{{ end -}}
  {{- if and .caSecret .caConfigMap }}{{ fail "outbound.caSecret: expected this or caConfigMap, not both" }}{{ end -}}
  {{- $policy := $.Values.networkPolicy -}}
  {{- if and (or .proxyUrl .proxyUrlSecret) $policy.enabled $policy.egress (not $policy.proxyTo) -}}
    {{- fail "networkPolicy.proxyTo: expected the proxy's peers, since egress is restricted" -}}
  {{- end -}}
{{- end -}}

{{- $seen := dict -}}
{{- range $n, $network := .Values.networks -}}
  {{- $alias := include "tollway.alias" . -}}
  {{- if hasKey $seen .id }}{{ fail (printf "networks[%d].id: %s is listed twice" $n .id) }}{{ end -}}
  {{- if hasKey $seen $alias }}{{ fail (printf "networks[%d].alias: %s is taken" $n $alias) }}{{ end -}}
  {{- $_ := set (set $seen .id true) $alias true -}}
{{- end -}}

{{- range $workload := include "tollway.workloads" . | fromJsonArray -}}
  {{- if and (ne $.Values.autoscaling.mode "none") (gt .options.replicas .options.maxReplicas) -}}
    {{- fail (printf "maxReplicas: expected at least replicas, for %s" .name) -}}
  {{- end -}}
  {{- range $n, $network := $.Values.networks -}}
    {{- $isItsBurner := and (eq $workload.service "burner") (eq (last $workload.args) .id) -}}
    {{- if and (has .treasuryKeySecret (values $workload.files)) (not $isItsBurner) -}}
      {{- fail (printf "networks[%d].treasuryKeySecret: %s would mount it too" $n $workload.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
