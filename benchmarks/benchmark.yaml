# The full sizes behind docs/performance.md. `make benchmark` sets up the peers and runs this.
speed:
  size: full
  part: tools
  dataset: cifar10
  peers: .venv-peers
