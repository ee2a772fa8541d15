{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,49}[a-z0-9])?$" .Release.Name) }}
{{- fail "the release's name is part of each node's host name: start it with a letter, and use at most 51 letters, digits and dashes" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rsc.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A node is ready only once it has found its peers.
  publishNotReadyAddresses: true
  selector: {{- include "rsc.selector" . | nindent 4 }}
  ports:
    - name: {{ include "rsc.scheme" . }}
      port: 8080
      targetPort: {{ include "rsc.scheme" . }}
