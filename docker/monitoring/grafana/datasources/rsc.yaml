apiVersion: 1

datasources:
  - name: Prometheus
    uid: rsc-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 5s}

  # The dashboards' URLs are relative to this one. In Compose the name stands for every node that runs.
  - name: Coordinator
    uid: rsc-coordinator
    type: yesoreyeram-infinity-datasource
    access: proxy
    url: http://coordinator:8080
    basicAuth: true
    basicAuthUser: monitor
    jsonData:
      auth_method: basicAuth
      allowedHosts: ["http://coordinator:8080"]
    secureJsonData:
      basicAuthPassword: $__file{/secrets/monitor/password}
