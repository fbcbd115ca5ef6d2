apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      automountServiceAccountToken: false
      # A node without an agent can't be traced, so it runs on tainted ones too.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config=/etc/collector/agent.yaml]
          envFrom:
            - configMapRef: {name: backends}
          env:
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: GATEWAYS, value: "{dns: {hostname: gateway.rocm-otel.svc}}"}
          readinessProbe:
            tcpSocket: {port: 4318}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: configuration, mountPath: /etc/collector}
      volumes:
        - name: configuration
          configMap: {name: agent}
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: {app: agent}
  # A pod reaches the agent of its own node.
  internalTrafficPolicy: Local
  ports:
    - {name: grpc, port: 4317}
    - {name: http, port: 4318}
