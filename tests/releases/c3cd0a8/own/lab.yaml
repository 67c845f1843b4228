nodes: [{name: lab, count: 3}]
