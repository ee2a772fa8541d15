# Runs as many consumers of the group `billing` as it could use. docs/guides/kubernetes.md says what to change.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  # No `replicas`, or each apply would undo what KEDA did.
  selector:
    matchLabels: {app.kubernetes.io/name: billing}
  template:
    metadata:
      labels: {app.kubernetes.io/name: billing}
    spec:
      automountServiceAccountToken: false
      # Those of a service named rsc-something would be RSC_* variables.
      enableServiceLinks: false
      containers:
        # Your consumer. On SIGTERM it should leave the group, so that its shards move at once.
        - name: consumer
          image: billing:1.0
          env:
            - name: RSC_URL
              value: "https://rsc-1.rsc.streams.svc:8080,\
                https://rsc-2.rsc.streams.svc:8080,\
                https://rsc-3.rsc.streams.svc:8080"
            - {name: RSC_CA_FILE, value: /etc/rsc/ca.crt}
            - {name: RSC_USERNAME, value: billing}
            - name: RSC_PASSWORD
              valueFrom:
                secretKeyRef: {name: billing, key: password}
            - name: RSC_REDIS
              valueFrom:
                secretKeyRef: {name: billing, key: redis}
          volumeMounts:
            - {name: ca, mountPath: /etc/rsc, readOnly: true}
      volumes:
        - name: ca
          secret:
            secretName: billing
            items: [{key: ca.crt, path: ca.crt}]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef: {name: billing}
  minReplicaCount: 1
  maxReplicaCount: 32
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change moves shards, so it shrinks only after five minutes.
        scaleDown: {stabilizationWindowSeconds: 300}
  triggers:
    - type: prometheus
      # One pod for each `threshold` of the query's value. Set it to the members that a pod runs.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "1"
        # `max` counts it once however many nodes report it, and `last_over_time` bridges an election.
        query: >-
          max(last_over_time(
          redis_stream_coord_group_useful_members{job="streams/rsc", stream="orders", group="billing"}[1m]))
        # No figure is then an error, which leaves the pods as they are. By default it would count as 0.
        ignoreNullValues: "false"
