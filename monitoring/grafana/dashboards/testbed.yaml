apiVersion: 1
providers:
  - name: testbed
    folder: Testbed
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
