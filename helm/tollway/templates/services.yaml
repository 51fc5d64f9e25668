apiVersion: v1
kind: Service
metadata:
  name: {{ include "tollway.name" . }}
  labels: {{- include "tollway.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tollway.selector" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    - {name: seller, port: 8402, targetPort: seller}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tollway.name" . }}-admin
  labels: {{- include "tollway.labels" . | nindent 4 }}
spec:
  selector: {{- include "tollway.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ include "tollway.adminComponent" . }}
  ports:
    - {name: admin, port: 8403, targetPort: admin}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tollway.name" . }}-ops
  labels: {{- include "tollway.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tollway.selector" . | nindent 4 }}
  ports:
    - {name: ops, port: 9402, targetPort: ops}
