# For your own Prometheus, start runs with --metrics-port 9464.
# `testbed monitor` uses this file too, with a target of its own that stands for every run.
global:
  scrape_interval: 1s
  evaluation_interval: 1s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: testbed
    scrape_interval: 1s
    static_configs:
      - targets: ["127.0.0.1:9464"]
