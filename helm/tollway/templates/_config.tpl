{{/* The file that every pod reads. It holds no secret, and a pod has only its own of those it names. */}}
{{- define "tollway.config" -}}
{{- $secrets := "/etc/tollway/secrets" -}}

{{- $urls := list -}}
{{- range $n, $_ := .Values.nats.urlSecrets -}}
  {{- $urls = append $urls (printf "file:%s/nats-url-%d" $secrets $n) -}}
{{- end -}}
{{- $nats := dict "urls" (concat $urls .Values.nats.urls) "replicas" .Values.nats.replicas -}}
{{- if .Values.nats.credentialsSecret }}{{ $_ := set $nats "credentialsFile" (print $secrets "/nats.creds") }}{{ end -}}
{{- if .Values.nats.caSecret }}{{ $_ := set $nats "caFile" (print $secrets "/nats-ca.crt") }}{{ end -}}
{{- if .Values.nats.clientCertificate -}}
  {{- $_ := set $nats "certFile" (print $secrets "/nats.crt") -}}
  {{- $_ := set $nats "keyFile" (print $secrets "/nats.key") -}}
{{- end -}}

{{- $tokens := list -}}
{{- range $n, $token := .Values.admin.tokens -}}
  {{- $tokens = append $tokens (set (omit $token "secret") "token" (printf "file:%s/admin-token-%d" $secrets $n)) -}}
{{- end -}}
{{- $gateway := dict "adminToken" (printf "file:%s/admin-token" $secrets) "adminTokens" $tokens -}}
{{- $inCluster := printf "http://%s.%s.svc:8402" (include "tollway.name" .) .Release.Namespace -}}
{{- $_ := set $gateway "publicUrl" (ternary (print "https://" .Values.ingress.host) $inCluster .Values.ingress.enabled) -}}

{{- $networks := dict -}}
{{- range $network := .Values.networks -}}
  {{- $urls := list -}}
  {{- range $n, $_ := .rpcUrlSecrets -}}
    {{- $urls = append $urls (printf "file:%s/%s-rpc-%d" $secrets (include "tollway.alias" $network) $n) -}}
  {{- end -}}
  {{- $table := merge (pick . "treasury" "gasAddresses") (.settings | default dict) -}}
  {{- $others := list -}}
  {{- range $n, $other := .otherTreasuries -}}
    {{- $entry := pick $other "address" -}}
    {{- $name := include "tollway.otherKey" (list $network $n) -}}
    {{- if $other.keySecret }}{{ $_ := set $entry "key" (printf "file:%s/%s" $secrets $name) }}{{ end -}}
    {{- if $other.key }}{{ $_ := set $entry "key" (print "env:" $name) }}{{ end -}}
    {{- $others = append $others $entry -}}
  {{- end -}}
  {{- if $others }}{{ $_ := set $table "otherTreasuries" $others }}{{ end -}}
  {{- /* Every pod must know that channels are served, though only the puller has what this names. */ -}}
  {{- $authorizers := list -}}
  {{- $name := include "tollway.authorizerKeys" . -}}
  {{- if .authorizerKeys }}{{ $authorizers = append $authorizers (print "env:" $name) }}{{ end -}}
  {{- if .authorizerKeysSecret }}{{ $authorizers = append $authorizers (printf "file:%s/%s" $secrets $name) }}{{ end -}}
  {{- with $authorizers }}{{ $_ := set $table "authorizerKeys" (join "," .) }}{{ end -}}
  {{- $_ := set $networks .id (set $table "rpcUrls" (concat $urls (.rpcUrls | default list))) -}}
{{- end -}}

{{- $database := dict "url" (printf "file:%s/database-url" $secrets) -}}
{{- $config := dict "database" $database "nats" $nats "gateway" $gateway "networks" $networks -}}
{{- if or (.Values.outbound).caSecret (.Values.outbound).caConfigMap -}}
  {{- $_ := set $config "outbound" (dict "caFile" (print $secrets "/outbound-ca.crt")) -}}
{{- end -}}
{{- if (.Values.database.roles).enabled -}}
  {{- $roles := dict "enabled" true -}}
  {{- range include "tollway.roles" . | fromJsonArray -}}
    {{- $_ := set $roles (print . "Url") (printf "file:%s/database-url-%s" $secrets .) -}}
  {{- end -}}
  {{- $_ := set $config "roles" $roles -}}
{{- end -}}
{{- $keys := list -}}
{{- range $n, $_ := (.Values.webhooks).encryptionKeySecrets -}}
  {{- $keys = append $keys (printf "file:%s/webhook-key-%d" $secrets $n) -}}
{{- end -}}
{{- if $keys }}{{ $_ := set $config "webhooks" (dict "encryptionKeys" $keys) }}{{ end -}}
{{- if (.Values.screening).hookTokenSecret -}}
  {{- $_ := set $config "screening" (dict "hookToken" (printf "file:%s/screening-token" $secrets)) -}}
{{- end -}}
{{- if (.Values.prices).feedTokenSecret -}}
  {{- $_ := set $config "prices" (dict "feedToken" (printf "file:%s/price-feed-token" $secrets)) -}}
{{- end -}}
{{- mergeOverwrite $config (deepCopy .Values.settings) | toToml -}}
{{- end }}
