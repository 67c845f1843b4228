# A population of volunteers who come and go, after LHC@home and the ComBoS simulator.
# ComBoS is by Alonso-Monsalve, Garcia-Carballeira and Calderon. The paths below are in its
# repository, arcos-combos/combos.
server: {up: 1Gbit/s, down: 1Gbit/s, delay: 1ms}  # assumed
nodes:
  - name: volunteer
    count: 50
    # Fitted to the 8,882 LHC@home hosts in Traces/lhc/unsorted, whose logarithms have a standard
    # deviation of 0.65. Speed 1 stands for their median, which is 15.5 GFLOPS.
    speed: {lognormal: {median: 1, sigma: 0.65}}
    # gbw and glatency in parameters.xml.
    up: 10Mbit/s
    down: 10Mbit/s
    delay: 7.3ms
    nat: 80%  # assumed
    # A host is online for 10.3 h and offline for 13.7 h on average, or 43% of the time.
    availability:
      # aa_param and ab_param in parameters.xml. Files/boinc_simulator.c takes the draws as hours.
      up: {weibull: {shape: 0.393, scale: 2.964h}}
      # na_param and nb_param, 2.444 and -0.586, which Files/rand.c takes as the mean and the
      # deviation of the logarithm. The median is e^2.444 hours, and the sign has no effect.
      down: {lognormal: {median: 11.52h, sigma: 0.586}}
