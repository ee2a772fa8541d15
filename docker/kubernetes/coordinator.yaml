# Three coordinators with TLS, for Kubernetes 1.28 or later. docs/guides/deployment.md says how to make the two secrets.
apiVersion: v1
kind: Service
metadata:
  name: rsc
  labels: {app.kubernetes.io/name: rsc-coordinator}
spec:
  clusterIP: None
  # A node is ready only once it has found its peers.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: rsc-coordinator}
  ports:
    - {name: https, port: 8080, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rsc
  labels: {app.kubernetes.io/name: rsc-coordinator}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rsc-coordinator}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rsc
  labels: {app.kubernetes.io/name: rsc-coordinator}
spec:
  serviceName: rsc
  replicas: 3
  # A pod's ordinal is its node id.
  ordinals: {start: 1}
  # The first pod cannot become ready alone. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: rsc-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rsc-coordinator}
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
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: rsc-coordinator}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: rsc-coordinator}
      containers:
        - name: coordinator
          image: rsc-coordinator:0.1.0
          ports:
            - {name: https, containerPort: 8080}
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: RSC_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: RSC_PEERS
              value: "1=https://rsc-1.rsc.$(NAMESPACE).svc:8080,\
                2=https://rsc-2.rsc.$(NAMESPACE).svc:8080,\
                3=https://rsc-3.rsc.$(NAMESPACE).svc:8080"
            - name: RSC_REDIS
              valueFrom:
                secretKeyRef: {name: rsc, key: redis}
            # Below the volume's root, which belongs to root and may hold lost+found.
            - {name: RSC_DATA_DIR, value: /var/lib/rsc/data}
            - {name: RSC_ADMIN_PASSWORD_FILE, value: /etc/rsc/secrets/admin-password}
            - {name: RSC_CLUSTER_SECRET_FILE, value: /etc/rsc/secrets/cluster-secret}
            - {name: RSC_TLS_CERT, value: /etc/rsc/tls/tls.crt}
            - {name: RSC_TLS_KEY, value: /etc/rsc/tls/tls.key}
            - {name: RSC_TLS_CA, value: /etc/rsc/tls/ca.crt}
            - {name: RSC_LOG_FORMAT, value: json}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart would not bring a quorum back.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # No limit on CPU: a throttled leader misses heartbeats.
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rsc}
            - {name: secrets, mountPath: /etc/rsc/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/rsc/tls, readOnly: true}
      volumes:
        # 288 is mode 0440.
        - name: secrets
          secret: {secretName: rsc, defaultMode: 288}
        - name: tls
          secret: {secretName: rsc-tls, defaultMode: 288}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
