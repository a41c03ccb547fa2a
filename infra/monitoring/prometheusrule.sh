#!/bin/sh
# Prints alerts.yaml as a PrometheusRule, for `kubectl apply -f -`.
cat <<EOF
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lorakiln
spec:
EOF
sed 's/^./  &/' "$(dirname "$0")/alerts.yaml"
