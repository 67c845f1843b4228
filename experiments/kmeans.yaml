# Rounds of k-means on made-up points, until no centre moves.
name: kmeans
topology: home-broadband
scheduler: local
workload:
  job: kmeans
  input: data/points.txt
  files: data/centres.txt
  feedback: centres.txt
  iterations: 20
  until: {counter: kmeans.moved, below: 1}
  maps: 4
  reduces: 1
