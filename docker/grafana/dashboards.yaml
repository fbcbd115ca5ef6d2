apiVersion: 1

providers:
  - name: rocm-otel
    type: file
    options:
      path: /etc/grafana/dashboards
