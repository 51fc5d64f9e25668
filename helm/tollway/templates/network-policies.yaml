{{- with .Values.networkPolicy }}
{{- if .enabled }}
# A rule with an empty `from` admits everyone, so an empty list of peers makes no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tollway.name" $ }}
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tollway.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- with .metricsFrom }}
  ingress:
    - {ports: [{port: 9402}], from: {{ toJson . }}}
  {{- end }}
  {{- if .egress }}
  {{- $egress := prepend .egress (fromYaml "ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]") }}
  {{- with .proxyTo }}{{ $egress = append $egress (dict "to" .) }}{{ end }}
  egress: {{- toYaml $egress | nindent 4 }}
---
# The migration runs before the policy above is made or changed, so it brings a copy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tollway.name" $ }}-migrate
  labels: {{- include "tollway.labels" $ | nindent 4 }}
  annotations: {{- include "tollway.beforeMigration" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tollway.selector" $ | nindent 6 }}
      app.kubernetes.io/component: migrate
  policyTypes: [Ingress, Egress]
  egress: {{- toYaml $egress | nindent 4 }}
  {{- range $workload := include "tollway.workloads" $ | fromJsonArray }}
  {{- if and .callsSigner $.Values.networkPolicy.signerEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .name }}-signer
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- toYaml .selector | nindent 6 }}
  policyTypes: [Egress]
  egress: {{- toYaml $.Values.networkPolicy.signerEgress | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tollway.name" $ }}-gateway
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tollway.selector" $ | nindent 6 }}
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    {{- if not (hasKey . "sellerFrom") }}
    - {ports: [{port: 8402}]}
    {{- end }}
    {{- with .sellerFrom }}
    - {ports: [{port: 8402}], from: {{ toJson . }}}
    {{- end }}
    {{- if $.Values.admin.separate }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tollway.name" $ }}-admin
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "tollway.selector" $ | nindent 6 }}
      app.kubernetes.io/component: admin
  policyTypes: [Ingress]
  ingress:
    {{- end }}
    {{- with .adminFrom }}
    - {ports: [{port: 8403}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- end }}
