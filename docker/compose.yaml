# Three coordinators, a Redis Cluster, two sample consumers, a sample publisher, Prometheus and Grafana, on one
# machine. docs/guides/deployment.md describes it.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  args:
    RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-slim-bookworm}
    BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    BINARIES: ${BINARIES:-source}

x-coordinator-image: &coordinator-image
  <<: *confined
  image: rsc-coordinator:${IMAGE_TAG:-local}
  pull_policy: never

x-samples-image: &samples-image
  <<: *confined
  image: rsc-samples:${IMAGE_TAG:-local}
  pull_policy: never

x-coordinator: &coordinator
  <<: *coordinator-image
  restart: unless-stopped
  depends_on: {secrets: {condition: service_completed_successfully}}
  healthcheck: {test: [CMD, rsc-coordinator, health, --ready], interval: 5s, timeout: 10s, start_period: 60s}
  # For Grafana, which takes one URL.
  networks: {default: {aliases: [coordinator]}}

x-coordinator-settings: &coordinator-settings
  RSC_CONFIG: /secrets/coordinator/redis.toml
  RSC_ADMIN_PASSWORD_FILE: /secrets/coordinator/admin-password
  RSC_CLUSTER_SECRET_FILE: /secrets/coordinator/cluster-secret
  RSC_PEERS: 1=http://coordinator-1:8080,2=http://coordinator-2:8080,3=http://coordinator-3:8080
  # The traffic stays on this machine.
  RSC_ALLOW_PLAINTEXT: "true"

x-redis: &redis
  <<: *confined
  image: ${REDIS_IMAGE:-redis:8}
  user: redis
  init: true
  restart: unless-stopped
  depends_on: {secrets: {condition: service_completed_successfully}}
  entrypoint: [sh, /scripts/redis-node]

x-client-settings: &client-settings
  RSC_URL: http://coordinator-1:8080,http://coordinator-2:8080,http://coordinator-3:8080

x-sample: &sample
  <<: *samples-image
  restart: unless-stopped
  # A consumer has 25 s to commit and leave.
  stop_grace_period: 30s
  depends_on:
    setup: {condition: service_completed_successfully}
    # So that these stop only after it has.
    coordinator-1: &started {condition: service_started}
    coordinator-2: *started
    coordinator-3: *started
    redis-1: *started
    redis-2: *started
    redis-3: *started
  entrypoint: [sh, /scripts/as-user, sample]
  environment: *client-settings
  volumes: [&scripts "./compose:/scripts:ro,z", &sample-secrets "sample-secrets:/secrets/sample:ro"]

services:
  secrets:
    <<: *coordinator-image
    build: {<<: *build, target: coordinator}
    # New volumes belong to root.
    user: "0"
    network_mode: none
    entrypoint: [sh, /scripts/make-secrets]
    healthcheck: {disable: true}
    tmpfs: [/var/lib/rsc]
    volumes:
      - *scripts
      - coordinator-secrets:/secrets/coordinator
      - redis-secrets:/secrets/redis
      - sample-secrets:/secrets/sample
      - monitor-secrets:/secrets/monitor
      - grafana-secrets:/secrets/grafana

  coordinator-1:
    <<: *coordinator
    environment: {<<: *coordinator-settings, RSC_NODE_ID: "1"}
    ports: ["127.0.0.1:${COORDINATOR_1_PORT:-8081}:8080"]
    volumes: ["coordinator-1:/var/lib/rsc", &coordinator-secrets "coordinator-secrets:/secrets/coordinator:ro"]
  coordinator-2:
    <<: *coordinator
    environment: {<<: *coordinator-settings, RSC_NODE_ID: "2"}
    ports: ["127.0.0.1:${COORDINATOR_2_PORT:-8082}:8080"]
    volumes: ["coordinator-2:/var/lib/rsc", *coordinator-secrets]
  coordinator-3:
    <<: *coordinator
    environment: {<<: *coordinator-settings, RSC_NODE_ID: "3"}
    ports: ["127.0.0.1:${COORDINATOR_3_PORT:-8083}:8080"]
    volumes: ["coordinator-3:/var/lib/rsc", *coordinator-secrets]

  redis-1:
    <<: *redis
    command: ["0", "5460", redis-2, redis-3]
    volumes: ["redis-1:/data", *scripts, &redis-secrets "redis-secrets:/secrets/redis:ro"]
  redis-2:
    <<: *redis
    command: ["5461", "10922", redis-1, redis-3]
    volumes: ["redis-2:/data", *scripts, *redis-secrets]
  redis-3:
    <<: *redis
    command: ["10923", "16383", redis-1, redis-2]
    volumes: ["redis-3:/data", *scripts, *redis-secrets]

  setup:
    <<: *samples-image
    build: {<<: *build, target: samples}
    init: true
    depends_on: [coordinator-1, coordinator-2, coordinator-3]
    entrypoint: [sh, /scripts/as-user, admin, sh, /scripts/set-up]
    environment: *client-settings
    tmpfs: [/tmp]
    volumes: [*scripts, *coordinator-secrets, *sample-secrets, &monitor-secrets "monitor-secrets:/secrets/monitor:ro"]

  publisher:
    <<: *sample
    command: [sample_publisher]
    ports: ["127.0.0.1:${PUBLISHER_PORT:-8090}:8080"]
  consumer-1:
    <<: *sample
    command: [sample_consumer]
    ports: ["127.0.0.1:${CONSUMER_1_PORT:-8091}:8080"]
  consumer-2:
    <<: *sample
    command: [sample_consumer]
    ports: ["127.0.0.1:${CONSUMER_2_PORT:-8092}:8080"]

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    depends_on: &set-up {setup: {condition: service_completed_successfully}}
    command: [--config.file=/monitoring/prometheus.yaml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.size=1GB]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["prometheus:/prometheus", &monitoring "./monitoring:/monitoring:ro,z", *monitor-secrets]

  grafana:
    <<: *confined
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.2.0}
    init: true
    restart: unless-stopped
    depends_on: *set-up
    environment:
      GF_PATHS_PROVISIONING: /monitoring/grafana
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/admin-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /monitoring/dashboards/overview.json
      # Downloaded at the first start.
      GF_PLUGINS_PREINSTALL_SYNC: yesoreyeram-infinity-datasource
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    tmpfs: [/tmp]
    volumes: ["grafana:/var/lib/grafana", *monitoring, *monitor-secrets, "grafana-secrets:/secrets/grafana:ro"]

  # Only for `docker compose run --rm rscctl ...`.
  rscctl:
    <<: *samples-image
    profiles: [tools]
    init: true
    entrypoint: [sh, /scripts/as-user, admin, rscctl]
    environment: *client-settings
    tmpfs: [/tmp]
    volumes: [*scripts, *coordinator-secrets, *sample-secrets]

volumes:
  coordinator-secrets:
  redis-secrets:
  sample-secrets:
  monitor-secrets:
  grafana-secrets:
  prometheus:
  grafana:
  coordinator-1:
  coordinator-2:
  coordinator-3:
  redis-1:
  redis-2:
  redis-3:
