# The headline and its audit on the paper's network, from scratch, with a fifth of its images and epochs.
# Run `advbias run 20 --profile gpu`. docs/clusters.md shows how to do that in short commands.
20_robustness_audit:
  bundled_digits: false
  allow_cpu: false
  headline_first: true
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  train_size: 10000
  pooling: 1
  width: 64
  stages: 4
  blocks: 2
  epochs: 20
  second_epochs: 20
  batch_size: 128
  attack_steps: 5
  test_size: 1000
  test_attack_steps: 100
  queries: 1000
