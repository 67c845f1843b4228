# Two word counts, which feed a join, which feeds a sort.
name: workflow
topology: home-broadband
workload:
  jobs:
    - {name: first, job: wordcount, input: {generate: 200kB}, maps: 2}
    - {name: second, job: wordcount, input: {generate: 100kB}, maps: 2}
    - {name: both, job: join, input: {from: [first, second]}, maps: 4}
    - {name: sorted, job: sort, input: {from: both}, partition: range, maps: 4, reduces: 3}
