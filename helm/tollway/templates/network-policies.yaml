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
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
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
    {{- with .adminFrom }}
    - {ports: [{port: 8403}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- end }}
