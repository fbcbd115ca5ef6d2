# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rocm-otel

resources:
  - kubernetes/namespace.yaml
  - kubernetes/agent.yaml
  - kubernetes/gateway.yaml

configMapGenerator:
  - name: agent
    files: [agent.yaml]
  - name: gateway
    files: [gateway.yaml]
  # Put your own here.
  - name: backends
    literals:
      - TRACES_ENDPOINT=http://tempo.monitoring:4317
      - METRICS_ENDPOINT=http://prometheus.monitoring:9090/api/v1/otlp
