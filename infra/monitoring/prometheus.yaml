# For a Prometheus without the operator. The file `api-key`, beside this one, holds LORAKILN_API_KEY.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: lorakiln-server
    scrape_interval: 30s
    authorization: {credentials_file: api-key}
    static_configs:
      - targets: ["127.0.0.1:8000"]  # each server, and not a load balancer
