# yaml-language-server: $schema=experiment.schema.json
# Try it: testbed run experiment.yaml --simulate
topology: topology.yaml
workload:
  job: job.py
  input: {generate: 2MB}  # or your own text: books/*.txt
  maps: 12
  reduces: 2
boinc: {replicas: 2, quorum: 2, deadline: 20s}
scheduler: policy.py
