# A Collector behind the agents, which keeps or drops each trace as a whole.
#
#   TRACES_ENDPOINT  OTLP over gRPC, such as http://tempo:4317
#   KEPT_PERCENT     of the traces that no other policy keeps; 10 unless set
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
    limit_mib: 3500

  # A hang is reported a minute after its trace began, when that may have been dropped. So it goes around the sampler.
  filter/only_hangs:
    trace_conditions: ['span.attributes["rocm.span.type"] != "hang"']
  filter/no_hangs:
    trace_conditions: ['span.attributes["rocm.span.type"] == "hang"']

  tail_sampling:
    decision_wait: 30s
    num_traces: 200000
    # Spans that come after the decision follow it.
    decision_cache:
      sampled_cache_size: 1000000
      non_sampled_cache_size: 1000000
    policies:
      - name: failed
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: slow-call
        type: string_attribute
        string_attribute: {key: rocm.sampling.reason, values: [slow]}
      # An activity is no request, and lasts for as long as a thread is busy.
      - name: slow-request
        type: and
        and:
          and_sub_policy:
            - name: long
              type: latency
              latency: {threshold_ms: 10000}
            - name: request
              type: ottl_condition
              ottl_condition:
                span: [span.kind == SPAN_KIND_SERVER]
      # All ranks export the same steps and collectives, each in a trace of its own. They are of use only together.
      - name: across-ranks
        type: string_attribute
        string_attribute: {key: rocm.span.type, values: [step, collective]}
      - name: the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:KEPT_PERCENT:-10}

exporters:
  otlp_grpc:
    endpoint: ${env:TRACES_ENDPOINT}
    # Unless the endpoint begins with https://.
    tls: {insecure: true}
    sending_queue:
      sizer: bytes
      queue_size: 500000000
      # A back end takes 4 MiB at once, and a trace can be larger.
      batch:
        flush_timeout: 1s
        min_size: 1000000
        max_size: 3000000

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, filter/no_hangs, tail_sampling]
      exporters: [otlp_grpc]
    traces/hangs:
      receivers: [otlp]
      processors: [memory_limiter, filter/only_hangs]
      exporters: [otlp_grpc]
