apiVersion: 1

providers:
  - name: rsc
    folder: Redis Stream Coordinator
    type: file
    options: {path: /monitoring/dashboards}
