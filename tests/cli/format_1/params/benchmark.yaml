# The full sizes behind docs/performance.md. `make benchmark` sets up the peers and runs this.
# `-p part kernel`, or another section, measures only that one, and keeps the others' rows from earlier runs.
# The comparison with AutoAttack is a run of its own: add `-p part audit --out outputs/benchmark/audit`.
30_benchmarks:
  size: full
  part: tools
  dataset: cifar10
  peers: .venv-peers
