# Has the Prometheus Operator scrape each server, with the key. The job is named after the Service.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: lorakiln
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: lorakiln-server}
  endpoints:
    - port: http
      interval: 30s
      authorization:
        credentials: {name: lorakiln-server, key: api-key}
