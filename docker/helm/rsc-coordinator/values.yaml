# docs/guides/kubernetes.md says how to make the secrets, and how to change a running cluster.

# An odd number. Changing it does not change who votes: see the guide.
replicas: 3

# Set it once the cluster has formed, so that nodes that lose their disks can never bootstrap a second one.
join: false

image:
  repository: rsc-coordinator
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of secrets.
  pullSecrets: []

# A secret of yours with the keys cluster-secret, admin-password and redis, which holds Redis's URLs.
# All of its keys are files in /etc/rsc/secrets.
secretName: rsc

tls:
  # Without it, passwords and tokens cross the network in the clear.
  enabled: true
  # A secret of yours with tls.crt, tls.key and ca.crt. The certificate names *.RELEASE.NAMESPACE.svc.
  secretName: rsc-tls

# Flags of `rsc-coordinator serve`, without their dashes, such as `raft-heartbeat: 150ms`.
settings:
  log-format: json

storage:
  size: 2Gi
  # The cluster's default if empty.
  className: ""

# No limit on CPU: a throttled leader misses heartbeats.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

# With `preferred`, pods may share a worker node, whose loss can then end the quorum.
antiAffinity: required
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  # A secret of yours with the username and password of a user who has the role READ.
  secretName: rsc-monitor
  interval: 15s
  labels: {}

# The rules cover every cluster that a Prometheus scrapes, so turn them on in one release only.
prometheusRule:
  enabled: false
  labels: {}
