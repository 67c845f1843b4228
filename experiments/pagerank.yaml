# Ten rounds of PageRank on a small made-up web.
name: pagerank
topology: home-broadband
workload: {job: pagerank, input: data/links.txt, maps: 4, reduces: 2, iterations: 10}
