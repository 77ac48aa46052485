"""The simulator, the swarm of real daemons, and the benchmarks. See docs/simulator.md."""
