{{- $scheme := include "rsc.scheme" . }}
{{- $peers := list }}
{{- range $id := untilStep 1 (add1 .Values.replicas | int) 1 }}
{{- $peers = append $peers (printf "%d=%s" $id (include "rsc.url" (list $ $id))) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rsc.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: {{ .Values.replicas }}
  # A pod's ordinal is its node id.
  ordinals: {start: 1}
  # The first pod cannot become ready alone. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "rsc.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rsc.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # Those of a service named rsc-something would be RSC_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- $spread := list "topology.kubernetes.io/zone" }}
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "rsc.selector" . | nindent 18 }}
          {{- else }}
          {{- $spread = append $spread "kubernetes.io/hostname" }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $spread }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- include "rsc.selector" $ | nindent 20 }}
            {{- end }}
      containers:
        - name: coordinator
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: {{ $scheme }}, containerPort: 8080}
          env:
            - name: RSC_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - {name: RSC_PEERS, value: {{ join "," $peers | quote }}}
            - {name: RSC_JOIN, value: {{ quote .Values.join }}}
            - name: RSC_REDIS
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secretName }}, key: redis}
            # Below the volume's root, which belongs to root and may hold lost+found.
            - {name: RSC_DATA_DIR, value: /var/lib/rsc/data}
            - {name: RSC_ADMIN_PASSWORD_FILE, value: /etc/rsc/secrets/admin-password}
            - {name: RSC_CLUSTER_SECRET_FILE, value: /etc/rsc/secrets/cluster-secret}
            {{- if .Values.tls.enabled }}
            - {name: RSC_TLS_CERT, value: /etc/rsc/tls/tls.crt}
            - {name: RSC_TLS_KEY, value: /etc/rsc/tls/tls.key}
            - {name: RSC_TLS_CA, value: /etc/rsc/tls/ca.crt}
            {{- else }}
            - {name: RSC_ALLOW_PLAINTEXT, value: "true"}
            {{- end }}
            {{- range $flag, $value := .Values.settings }}
            - name: RSC_{{ $flag | upper | replace "-" "_" }}
              {{- /* Helm would print a million as 1e+06. */}}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart would not bring a quorum back.
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rsc}
            - {name: secrets, mountPath: /etc/rsc/secrets, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/rsc/tls, readOnly: true}
            {{- end }}
      volumes:
        # 288 is mode 0440.
        - name: secrets
          secret: {secretName: {{ quote .Values.secretName }}, defaultMode: 288}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.secretName }}, defaultMode: 288}
        {{- end }}
  # These cannot change either, so they have no label with the chart's version.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
