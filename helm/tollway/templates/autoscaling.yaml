{{- $mode := .Values.autoscaling.mode }}
{{- $keda := .Values.autoscaling.keda }}
{{- range $workload := include "tollway.workloads" . | fromJsonArray }}
{{- if and (eq $mode "keda") .queues }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .name }}
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ .name }}
  # Never none: timers, polls and the treasury's watch are not messages, so KEDA cannot see them.
  minReplicaCount: {{ max 1 .options.replicas }}
  maxReplicaCount: {{ int .options.maxReplicas }}
  triggers:
    {{- range .queues }}
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: {{ quote $keda.monitoringEndpoint }}
        useHttps: {{ quote $keda.useHttps }}
        account: {{ quote $keda.account }}
        stream: {{ .stream }}
        consumer: {{ quote .consumer }}
        lagThreshold: {{ int $workload.options.backlogPerReplica | quote }}
    {{- end }}
{{- else if ne $mode "none" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .name }}
  labels: {{- include "tollway.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .name }}}
  minReplicas: {{ max 1 .options.replicas }}
  maxReplicas: {{ int .options.maxReplicas }}
  metrics:
    {{- if or .options.sidecars .options.initContainers .options.extraContainers }}
    # Another container would blur the figure, and one with no CPU request would stop the scaling.
    - type: ContainerResource
      containerResource:
        container: {{ .service }}
    {{- else }}
    - type: Resource
      resource:
    {{- end }}
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .options.cpuPercent }}}
{{- end }}
{{- end }}
