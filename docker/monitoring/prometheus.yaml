# The Compose stack's Prometheus. docs/guides/monitoring.md says what to change for your own.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # One job for each cluster, with every node in it: any of them may come to lead.
  - job_name: rsc
    metrics_path: /actuator/prometheus
    basic_auth: {username: monitor, password_file: /secrets/monitor/password}
    static_configs:
      - targets: [coordinator-1:8080, coordinator-2:8080, coordinator-3:8080]
