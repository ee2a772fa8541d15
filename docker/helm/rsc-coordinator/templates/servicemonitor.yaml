{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "rsc.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rsc.selector" . | nindent 6 }}
  endpoints:
    - port: {{ include "rsc.scheme" . }}
      scheme: {{ include "rsc.scheme" . }}
      path: /actuator/prometheus
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: {name: {{ quote .Values.serviceMonitor.secretName }}, key: username}
        password: {name: {{ quote .Values.serviceMonitor.secretName }}, key: password}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        # Pods are scraped by address, and share one certificate.
        serverName: {{ include "rsc.host" (list . 1) }}
        ca:
          secret: {name: {{ quote .Values.tls.secretName }}, key: ca.crt}
      {{- end }}
      relabelings:
        # The alerts and dashboards take each job for one cluster.
        - {action: replace, targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ .Release.Name }}"}
{{- end }}
