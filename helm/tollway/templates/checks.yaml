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
{{- if and .Values.networkPolicy.signerEgress (not .Values.networkPolicy.egress) -}}
  {{- fail "networkPolicy.signerEgress: expected networkPolicy.egress too, without which every pod may call a signer" -}}
{{- end -}}

{{- $seen := dict -}}
{{- range $n, $network := .Values.networks -}}
  {{- $alias := include "tollway.alias" . -}}
  {{- if hasKey $seen .id }}{{ fail (printf "networks[%d].id: %s is listed twice" $n .id) }}{{ end -}}
  {{- if hasKey $seen $alias }}{{ fail (printf "networks[%d].alias: %s is taken" $n $alias) }}{{ end -}}
  {{- $_ := set (set $seen .id true) $alias true -}}
{{- end -}}

{{- /* By its place in the values: each Secret that only one service of one network may mount. */ -}}
{{- $guarded := dict -}}
{{- range $n, $network := .Values.networks -}}
  {{- $at := printf "networks[%d]" $n -}}
  {{- if eq (empty .treasuryKey) (empty .treasuryKeySecret) -}}
    {{- fail (printf "%s.treasuryKeySecret: expected either this or treasuryKey" $at) -}}
  {{- end -}}
  {{- if not (or .gasKeys .gasKeysSecret) }}{{ fail (printf "%s.gasKeysSecret: expected this, or gasKeys" $at) }}{{ end -}}
  {{- if and .eventSeedSecret (not (hasPrefix "solana:" .id)) }}{{ fail (printf "%s.eventSeedSecret: only Solana has one" $at) }}{{ end -}}
  {{- range $field, $secret := pick . "treasuryKeySecret" "eventSeedSecret" -}}
    {{- $_ := set $guarded (printf "%s.%s" $at $field) (list "burner" $network.id $secret) -}}
  {{- end -}}
  {{- range $m, $other := .otherTreasuries -}}
    {{- $field := printf "%s.otherTreasuries[%d].keySecret" $at $m -}}
    {{- if and .key .keySecret }}{{ fail (printf "%s: expected this or key, not both" $field) }}{{ end -}}
    {{- with .keySecret }}{{ $_ := set $guarded $field (list "burner" $network.id .) }}{{ end -}}
  {{- end -}}
  {{- if or .authorizerKeys .authorizerKeysSecret -}}
    {{- if not (hasPrefix "eip155:" .id) }}{{ fail (printf "%s.authorizerKeysSecret: only EVM networks have channels" $at) }}{{ end -}}
  {{- else if contains "batch-settlement" (toJson (.settings).schemes | lower) -}}
    {{- fail (printf "%s.authorizerKeysSecret: expected this, or authorizerKeys, since settings.schemes has batch-settlement" $at) -}}
  {{- end -}}
  {{- with .authorizerKeysSecret }}{{ $_ := set $guarded (print $at ".authorizerKeysSecret") (list "puller" $network.id .) }}{{ end -}}
  {{- /* A cloud's KMS signs for whoever has the account. */ -}}
  {{- range $service, $keys := dict "burner" (pick . "treasuryKey" "otherTreasuries") "puller" .authorizerKeys -}}
    {{- if and (regexMatch "(?i)(aws|gcp)kms:" (toJson $keys)) ($.Values.serviceAccount).annotations -}}
      {{- $holder := include "tollway.workload" (dict "root" $ "service" $service "network" $network) | fromJson -}}
      {{- if eq $holder.options.serviceAccountName (include "tollway.name" $) -}}
        {{- fail (printf "%s.services.%s.serviceAccountName: expected an account of its own, or every pod could sign" $at $service) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $workloads := include "tollway.workloads" . | fromJsonArray -}}
{{- range $workloads -}}
  {{- if and (ne $.Values.autoscaling.mode "none") (gt .options.replicas .options.maxReplicas) -}}
    {{- fail (printf "maxReplicas: expected at least replicas, for %s" .name) -}}
  {{- end -}}
{{- end -}}
{{- range $workload := append $workloads (include "tollway.workload" (dict "root" . "service" "migrate") | fromJson) -}}
  {{- range $field, $owned := $guarded -}}
    {{- $isItsHolder := and (eq $workload.service (first $owned)) (eq (last $workload.args) (index $owned 1)) -}}
    {{- if and (has (last $owned) (values $workload.files)) (not $isItsHolder) -}}
      {{- fail (printf "%s: %s would mount it too" $field $workload.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
