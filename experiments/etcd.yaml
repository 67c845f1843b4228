# Three etcd members, 10 ms apart. Start it with `testbed up etcd`; it needs Debian's etcd-server and
# etcd-client. examples/test_etcd.py cuts off its leader.
name: etcd
topology:
  nodes: [{name: db, count: 3, cores: 2, delay: 5ms}]
services:
  - name: etcd
    node: db
    command: >-
      etcd --name $TESTBED_NODE --data-dir /data/etcd
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://$TESTBED_NODE:2379
      --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://$TESTBED_NODE:2380
      --initial-cluster db-1=http://db-1:2380,db-2=http://db-2:2380,db-3=http://db-3:2380
    ready: etcdctl endpoint health
    timeout: 3min
