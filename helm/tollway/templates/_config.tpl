{{/* The file that every pod reads. It names no key: a pod's environment names its own. */}}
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
  {{- $_ := set $networks .id (set $table "rpcUrls" (concat $urls (.rpcUrls | default list))) -}}
{{- end -}}

{{- $database := dict "url" (printf "file:%s/database-url" $secrets) -}}
{{- $config := dict "database" $database "nats" $nats "gateway" $gateway "networks" $networks -}}
{{- if or (.Values.outbound).caSecret (.Values.outbound).caConfigMap -}}
  {{- $_ := set $config "outbound" (dict "caFile" (print $secrets "/outbound-ca.crt")) -}}
{{- end -}}
{{- mergeOverwrite $config (deepCopy .Values.settings) | toToml -}}
{{- end }}
