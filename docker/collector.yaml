# The Collector of compose.yaml: traces to Jaeger and Tempo, metrics to Prometheus.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT}
    tls: {insecure: true}
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_ENDPOINT}
    tls: {insecure: true}
  otlp_http/prometheus:
    endpoint: ${env:METRICS_ENDPOINT}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
