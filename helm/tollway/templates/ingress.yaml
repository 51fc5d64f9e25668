{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "tollway.name" $ }}
  labels: {{- include "tollway.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .certificate }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .certificate }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "tollway.name" $ }}
                port: {name: seller}
{{- end }}
{{- end }}
