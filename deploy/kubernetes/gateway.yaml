apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  # A change in their number moves traces between them, and can split those under way.
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config=/etc/collector/gateway.yaml]
          envFrom:
            - configMapRef: {name: backends}
          readinessProbe:
            tcpSocket: {port: 4317}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: configuration, mountPath: /etc/collector}
      volumes:
        - name: configuration
          configMap: {name: gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  # Headless, so that its name gives the agents every gateway's address.
  clusterIP: None
  ports:
    - {name: grpc, port: 4317}
