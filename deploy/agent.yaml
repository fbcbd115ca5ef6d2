# The Collector on each node. It sends all spans of a trace to one gateway, and metrics to Prometheus.
#
#   GATEWAYS          {dns: {hostname: NAME}} or {static: {hostnames: [HOST:4317, ...]}}, the same on every node
#   METRICS_ENDPOINT  such as http://prometheus:9090/api/v1/otlp
#   LISTEN_HOST       127.0.0.1 unless set
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318

processors:
  # Past the limit it refuses data, which rocm-otel keeps and sends again.
  memory_limiter:
    check_interval: 1s
    limit_mib: 400

exporters:
  load_balancing:
    routing_key: traceID
    resolver: ${env:GATEWAYS}
    protocol:
      otlp:
        tls: {insecure: true}
        sending_queue:
          sizer: bytes
          queue_size: 50000000
          # A gateway takes 4 MiB at once.
          batch:
            flush_timeout: 1s
            min_size: 1000000
            max_size: 3000000
  # Not batched: Prometheus refuses a whole request for one bad sample.
  otlp_http/prometheus:
    endpoint: ${env:METRICS_ENDPOINT}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
