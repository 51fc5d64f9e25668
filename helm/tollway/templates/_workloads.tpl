{{/* Every Deployment of a service, as a JSON list of what "tollway.workload" gives. */}}
{{- define "tollway.workloads" -}}
{{- $all := list -}}
{{- range list "gateway" (include "tollway.adminComponent" .) "coordinator" "attestation-poller" "recorder" | uniq -}}
  {{- $all = append $all (include "tollway.workload" (dict "root" $ "service" .) | fromJson) -}}
{{- end -}}
{{- range $network := .Values.networks -}}
  {{- range list "puller" "burner" "minter" -}}
    {{- $all = append $all (include "tollway.workload" (dict "root" $ "service" . "network" $network) | fromJson) -}}
  {{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}

{{/* Takes root, service and perhaps network. Decides all that sets one kind of pod apart. */}}
{{- define "tollway.workload" -}}
{{- $values := .root.Values -}}
{{- $service := .service -}}
{{- $served := ternary (list .network) $values.networks (hasKey . "network") -}}
{{- $name := printf "%s-%s" (include "tollway.name" .root) $service -}}
{{- $selector := set (include "tollway.selector" .root | fromYaml) "app.kubernetes.io/component" $service -}}
{{- $options := mergeOverwrite (deepCopy $values.services.defaults) (get $values.services $service | default dict | deepCopy) -}}
{{- $args := ternary (list "migrate") (list "run" $service) (eq $service "migrate") -}}
{{- $listeners := ternary (list "admin" "seller") list (eq $service "gateway") -}}
{{- if and ($values.admin.separate | default false) (has $service (list "gateway" "admin")) -}}
  {{- $listeners = list (ternary "seller" "admin" (eq $service "gateway")) -}}
  {{- $args = list "run" "gateway" "--listener" (first $listeners) -}}
{{- end -}}
{{- $secrets := "/etc/tollway/secrets" -}}
{{- $env := dict "TOLLWAY_CONFIG" "/etc/tollway/config/tollway.toml" "PGSSLMODE" $values.database.sslMode -}}
{{- $_ := set $env "TOLLWAY_OPS__LISTEN" (print $values.listenHost ":9402") -}}
{{- with $values.outbound -}}
  {{- $proxy := .proxyUrl -}}
  {{- with .proxyUrlSecret }}{{ $proxy = dict "secretKeyRef" . }}{{ end -}}
  {{- if $proxy -}}
    {{- $env = merge $env (dict "HTTPS_PROXY" $proxy "HTTP_PROXY" $proxy "NO_PROXY" (join "," .noProxy)) -}}
  {{- end -}}
{{- end -}}

{{- /* File names in the secrets' folder, and where each comes from. */ -}}
{{- $files := dict "database-url" $values.database.urlSecret -}}
{{- if ($values.database.roles).enabled -}}
  {{- $roles := $listeners | default (list (trimPrefix "attestation-" $service)) -}}
  {{- if eq $service "migrate" -}}
    {{- $roles = include "tollway.roles" . | fromJsonArray -}}
  {{- else -}}
    {{- /* A command in this pod logs in as the pod does. */ -}}
    {{- $_ := set $files "database-url" (dict "name" $values.database.roles.urls "key" (first $roles)) -}}
  {{- end -}}
  {{- range $roles -}}
    {{- $_ := set $files (print "database-url-" .) (dict "name" $values.database.roles.urls "key" .) -}}
  {{- end -}}
{{- end -}}
{{- with $values.database.caSecret -}}
  {{- $_ := set $files "database-ca.crt" . -}}
  {{- $_ := set $env "PGSSLROOTCERT" (print $secrets "/database-ca.crt") -}}
{{- end -}}
{{- with $values.database.clientCertificate -}}
  {{- $_ := set $files "database.crt" (dict "name" . "key" "tls.crt") -}}
  {{- $_ := set $files "database.key" (dict "name" . "key" "tls.key") -}}
  {{- $_ := set $env "PGSSLCERT" (print $secrets "/database.crt") -}}
  {{- $_ := set $env "PGSSLKEY" (print $secrets "/database.key") -}}
{{- end -}}
{{- with ($values.outbound).caSecret }}{{ $_ := set $files "outbound-ca.crt" . }}{{ end -}}
{{- range $n, $secret := $values.nats.urlSecrets }}{{ $_ := set $files (print "nats-url-" $n) $secret }}{{ end -}}
{{- with $values.nats.credentialsSecret }}{{ $_ := set $files "nats.creds" . }}{{ end -}}
{{- with $values.nats.caSecret }}{{ $_ := set $files "nats-ca.crt" . }}{{ end -}}
{{- with $values.nats.clientCertificate -}}
  {{- $_ := set $files "nats.crt" (dict "name" . "key" "tls.crt") -}}
  {{- $_ := set $files "nats.key" (dict "name" . "key" "tls.key") -}}
{{- end -}}
{{- if not (has $service (list "coordinator" "attestation-poller" "migrate")) -}}
  {{- /* A burner asks a payout's destination whether the wallet can be paid. */ -}}
  {{- range $network := ternary $values.networks $served (eq $service "burner") -}}
    {{- range $n, $secret := .rpcUrlSecrets -}}
      {{- $_ := set $files (printf "%s-rpc-%d" (include "tollway.alias" $network) $n) $secret -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if or $listeners (has $service (list "recorder" "operator")) -}}
  {{- range $n, $secret := ($values.webhooks).encryptionKeySecrets }}{{ $_ := set $files (print "webhook-key-" $n) $secret }}{{ end -}}
{{- end -}}
{{- if and (has $service (list "gateway" "burner")) ($values.screening).hookTokenSecret -}}
  {{- $_ := set $files "screening-token" $values.screening.hookTokenSecret -}}
{{- end -}}
{{- if and (has $service (list "recorder" "operator")) ($values.prices).feedTokenSecret -}}
  {{- $_ := set $files "price-feed-token" $values.prices.feedTokenSecret -}}
{{- end -}}
{{- $volumes := list -}}
{{- $mounts := list -}}
{{- /* The list is no secret, and `tollway check` reads it too. */ -}}
{{- if and (has $service (list "gateway" "burner" "admin" "operator")) ($values.screening).list -}}
  {{- $volumes = list (merge (dict "name" "screening-list") $values.screening.list.volume) -}}
  {{- $mounts = list (dict "name" "screening-list" "mountPath" "/etc/tollway/screening" "readOnly" true) -}}
  {{- $_ := set $env "TOLLWAY_SCREENING__LIST_FILE" (print "/etc/tollway/screening/" $values.screening.list.file) -}}
{{- end -}}

{{- if has "seller" $listeners -}}
  {{- $_ := set $env "TOLLWAY_GATEWAY__LISTEN" (print $values.listenHost ":8402") -}}
{{- end -}}
{{- if has "admin" $listeners -}}
  {{- $_ := set $env "TOLLWAY_GATEWAY__ADMIN_LISTEN" (print $values.listenHost ":8403") -}}
  {{- $_ := set $files "admin-token" $values.admin.tokenSecret -}}
  {{- range $n, $token := $values.admin.tokens }}{{ $_ := set $files (print "admin-token-" $n) $token.secret }}{{ end -}}
{{- end -}}

{{- $callsSigner := false -}}
{{- with .network -}}
  {{- $alias := include "tollway.alias" . -}}
  {{- $name = printf "%s-%s" $name $alias -}}
  {{- $_ := set $selector "tollway/network" $alias -}}
  {{- $options = mergeOverwrite $options (get (.services | default dict) $service | default dict | deepCopy) -}}
  {{- $args = concat $args (list "--network" .id) -}}
  {{- $setting := regexReplaceAll "[^A-Z0-9]+" (upper .id) "_" | printf "TOLLWAY_NETWORKS__%s__" -}}
  {{- if eq $service "burner" -}}
    {{- with .treasuryKeySecret }}{{ $_ := set $files "treasury-key" . }}{{ end -}}
    {{- $_ := set $env (print $setting "TREASURY_KEY") (.treasuryKey | default (printf "file:%s/treasury-key" $secrets)) -}}
    {{- if .treasuryKey }}{{ $callsSigner = true }}{{ end -}}
    {{- $network := . -}}
    {{- range $n, $other := .otherTreasuries -}}
      {{- $name := include "tollway.otherKey" (list $network $n) -}}
      {{- with .keySecret }}{{ $_ := set $files $name . }}{{ end -}}
      {{- with .key }}{{ $_ := set $env $name . }}{{ $callsSigner = true }}{{ end -}}
    {{- end -}}
    {{- with .eventSeedSecret -}}
      {{- $_ := set $files "event-seed" . -}}
      {{- $_ := set $env (print $setting "EVENT_SEED") (printf "file:%s/event-seed" $secrets) -}}
    {{- end -}}
  {{- end -}}
  {{- if eq $service "puller" -}}
    {{- $name := include "tollway.authorizerKeys" . -}}
    {{- with .authorizerKeysSecret }}{{ $_ := set $files $name . }}{{ end -}}
    {{- with .authorizerKeys }}{{ $_ := set $env $name (join "," .) }}{{ $callsSigner = true }}{{ end -}}
  {{- end -}}
  {{- /* On Stellar the gas accounts are the channels that carry the treasury's transactions. */ -}}
  {{- if or (ne $service "burner") (hasPrefix "stellar:" .id) -}}
    {{- $keys := .gasKeys | default list -}}
    {{- if $keys }}{{ $callsSigner = true }}{{ end -}}
    {{- with .gasKeysSecret -}}
      {{- $_ := set $files "gas-keys" . -}}
      {{- $keys = append $keys (printf "file:%s/gas-keys" $secrets) -}}
    {{- end -}}
    {{- $_ := set $env (print $setting "GAS_KEYS") (join "," $keys) -}}
  {{- end -}}
{{- end -}}

{{- if and ($values.serviceAccount).create (not $options.serviceAccountName) -}}
  {{- $_ := set $options "serviceAccountName" (ternary $name (include "tollway.name" .root) (eq $service "migrate")) -}}
{{- end -}}
{{- /* An entry of `env` replaces the chart's own whole, even where both are references. */ -}}
{{- range $name, $value := $options.env }}{{ $_ := set $env $name $value }}{{ end -}}

{{- $steps := dict "puller" (list "pull") "burner" (list "transfer" "burn" "refund") "minter" (list "mint") "attestation-poller" (list "attestation") "recorder" (list "record") -}}
{{- $queues := ternary (list (dict "stream" "TOLLWAY_EVENTS" "consumer" "coordinator")) list (eq $service "coordinator") -}}
{{- range $step := get $steps $service | default list -}}
  {{- range $served -}}
    {{- $queues = append $queues (dict "stream" "TOLLWAY_COMMANDS" "consumer" (printf "%s_%s" $step .id)) -}}
  {{- end -}}
{{- end -}}

{{- dict "name" $name "service" $service "selector" $selector "options" $options "args" $args "env" $env "files" $files "listeners" $listeners "volumes" $volumes "mounts" $mounts "queues" $queues "callsSigner" $callsSigner | toJson -}}
{{- end }}
