# A Collector that sends on what `--output` wrote, for nodes that reach no network. It runs until it is stopped.
#
#   FOLDER    the output folder
#   ENDPOINT  OTLP over HTTP, such as http://localhost:4318
receivers:
  file_log:
    include: ["${env:FOLDER}/*.jsonl"]
    # Only spans and metrics have a pipeline here.
    exclude: ["${env:FOLDER}/profiles-*.jsonl"]
    start_at: beginning
    # Files that begin alike for this long are taken for one. Each begins with its resource, of over 1 kB.
    fingerprint_size: 32KiB
    # A line is about 1 MB, and the default would cut it.
    max_log_size: 16MiB

connectors:
  otlp_json:

exporters:
  otlp_http:
    endpoint: ${env:ENDPOINT}
    # In order, and at the receiver's pace.
    sending_queue:
      num_consumers: 1
      queue_size: 100
      block_on_overflow: true

service:
  pipelines:
    logs:
      receivers: [file_log]
      exporters: [otlp_json]
    traces:
      receivers: [otlp_json]
      exporters: [otlp_http]
    metrics:
      receivers: [otlp_json]
      exporters: [otlp_http]
