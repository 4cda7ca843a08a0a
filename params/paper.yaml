# The papers' own settings. They need a GPU (`-p allow_cpu true` overrides that) and the complete data sets.
all:
  bundled_digits: false
  complete_data: true
  allow_cpu: false

07_mnist_networks:
  widths: [4096, 16384, 65536]
  epochs: 100  # The paper does not give the length of training.
  train_size: null

08_optimizer_bias:  # From neither paper.
  sample_sizes: [16, 32, 128, 256]
  draws: 30
  steps: 50000

10_neural_tangent_kernel:
  <<: &parent
    train_size: 50000
    pooling: 1
    width: 64
    stages: 4
    blocks: 2
    epochs: 100
    batch_size: 128
    attack_steps: 20
  dataset: cifar10
  test_size: 10000
  kernel_size: 500
  second_epochs: 100
  snapshots: 100
  test_attack_steps: 100

11_kernel_evolution:
  <<: &grid
    <<: *parent
    datasets: [cifar10, cifar100]
    eps: [4/255, 8/255]
    seeds: [0, 1, 2]
  kernel_size: 500

12_three_dynamics: &spawned
  <<: &tested
    <<: *grid
    second_epochs: 100
    test_size: 10000
    test_attack_steps: 100
  spawn_epochs: [0, 0.25, 1, 3, 10, 30, 100]  # A guess: the paper's grid is not known.

13_transferability:
  <<: *spawned
  eps: 4/255

14_sgd_versus_centered:
  <<: *tested
  spawn_epochs: [10, 100]
  kernel_size: 500

15_fixed_kernel_training: *tested

16_seeing_the_kernel:
  <<: *grid
  eps: 4/255
  second_epochs: 100
  kernel_size: 500
  image_steps: 600
  image_step_size: 0.001
  gallery_size: 100
  test_attack_steps: 100

20_robustness_audit:
  <<: *tested
  test_size: 1000
  restarts: 2
  targets: 9
  queries: 5000
  difference_steps: [0.03, 0.1, 0.3]

21_wide_networks:  # Only the widths of the hidden layer's margin come from a paper.
  train_size: 1024
  feature_width: 1024
  margin_sizes: [400, 2000, 8000]

24_pretrained_model:  # From neither paper. The network sees the resolution that it learnt on.
  pretrained: true
  dataset: cifar10
  train_size: 2000
  test_size: 2000
  pixels: 224
  seeds: [0, 1, 2]

25_scale:  # From neither paper. Its longer training has the paper's network and training.
  <<: *parent
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  second_epochs: 100
  stops: [1, 3, 10, 30]
  test_size: 1000
  test_attack_steps: 100
  targets: 9
  queries: 5000
  difference_steps: [0.03, 0.1, 0.3]
  widths: [8, 16, 32, 64]
  wide_second_epochs: 100
  wide_test_size: 1000
  parent_epochs: null

25_scale/pretrained:  # From neither paper. It has the paper's data, attacks and second stage.
  pretrained: true
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  train_size: 50000
  pooling: 1
  epochs: 30
  second_epochs: 100
  batch_size: 128
  fine_tuning_rate: 0.005
  attack_steps: 20
  stops: [1, 3, 10, 30]
  test_size: 1000
  test_attack_steps: 100
  targets: 9
  queries: 5000
  difference_steps: [0.03, 0.1, 0.3]
  followed: [headline]
  others: [inherited, plain, headline_probe, inherited_probe]
  widths: null
  parent_epochs: null

26_masking_and_width:  # From neither paper.
  widths: [32, 128, 512, 2048, 8192]
  seeds: [0, 1, 2]
  train_size: 1024
  rounds: 10
  test_size: 1000
  test_attack_steps: 100
  queries: 5000
