{{/* A StatefulSet's selector cannot change. For a release named rsc, this is that of the manifest of 0.1.0. */}}
{{- define "rsc.selector" -}}
app.kubernetes.io/name: {{ .Release.Name }}-coordinator
{{- end }}

{{- define "rsc.labels" -}}
{{ include "rsc.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "rsc.scheme" -}}
{{ ternary "https" "http" .Values.tls.enabled }}
{{- end }}

{{/* The host of a node. It takes the root context and the node id. */}}
{{- define "rsc.host" -}}
{{- $release := (first .).Release -}}
{{ $release.Name }}-{{ last . }}.{{ $release.Name }}.{{ $release.Namespace }}.svc
{{- end }}

{{/* The URL of a node, from the same. */}}
{{- define "rsc.url" -}}
{{ include "rsc.scheme" (first .) }}://{{ include "rsc.host" . }}:8080
{{- end }}
