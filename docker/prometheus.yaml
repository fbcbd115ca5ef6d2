global:
  evaluation_interval: 15s

rule_files: [alerts.yaml]

otlp:
  # `instance` is a random id. These say which process it is, without a join on target_info.
  promote_resource_attributes: [host.name, k8s.pod.name, rocm.job.id, rocm.rank]

storage:
  tsdb:
    # A Collector sends requests side by side and retries them, so they can overtake each other.
    out_of_order_time_window: 30m
