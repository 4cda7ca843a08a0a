# Official MNIST and subsets of CIFAR, narrow networks, and parts of under two hours on two cores.
all:
  bundled_digits: false

07_mnist_networks:
  widths: [4096, 16384]
  narrower_widths: [32, 128, 512]
  wider_widths: [65536]
  epochs: 2
  train_size: null
  map_choices: true

08_optimizer_bias:
  sample_sizes: [16, 32, 128, 256]
  draws: 30
  steps: 50000

10_neural_tangent_kernel:
  <<: &parent
    train_size: 5120
    pooling: 1
    stages: 4
    blocks: 2
    epochs: 10
    batch_size: 64
    attack_steps: 5
  dataset: cifar10
  seed: 1  # One of the seeds below, so it shares their parents.
  test_size: 512
  kernel_size: 100
  second_epochs: 3
  snapshots: 10

11_kernel_evolution:
  <<: &grid
    <<: *parent
    datasets: [cifar10, cifar100]
    eps: [4/255, 8/255]
    seeds: [0, 1, 2]
    seeds_elsewhere: 1
  kernel_size: 100

12_three_dynamics: &spawned
  <<: &tested
    <<: *grid
    second_epochs: 3
    test_size: 512
  spawn_epochs: [0, 1, 10]

13_transferability:
  <<: *spawned
  eps: 4/255

14_sgd_versus_centered:
  <<: *tested
  kernel_size: 100

15_fixed_kernel_training: *tested

16_seeing_the_kernel:
  <<: *grid
  eps: 4/255
  second_epochs: 3
  kernel_size: 100
  image_steps: 600
  image_step_size: 0.001
  gallery_datasets: [cifar10]
  gallery_size: 100

20_robustness_audit:
  <<: *parent
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  seeds_elsewhere: 1
  second_epochs: 3
  test_size: 256
  test_attack_steps: 100
  queries: 1000
  diagnose: false

21_wide_networks:
  train_size: 256
  margin_sizes: [100, 400, 2000]

24_pretrained_model:
  pretrained: true
  dataset: cifar10
  train_size: 300
  test_size: 400
  pixels: 64
  seeds: [0, 1, 2]

25_scale:
  <<: *parent
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  pooling: 2
  attack_steps: 3
  more_seeds: [3, 4]
  second_epochs: 20
  stops: [3, 10]
  test_size: 1024
  test_attack_steps: 20
  widths: [8, 16, 32]
  wide_second_epochs: 3
  wide_test_size: 512
  parent_epochs: null

25_scale/pretrained:
  pretrained: true
  dataset: cifar10
  eps: 4/255
  seeds: [0, 1, 2]
  train_size: 14976  # Whole batches: a shorter last one would be compiled apart.
  pooling: 1
  epochs: 4  # For the adversarial parent, this costs about as much as the headline child's second stage.
  second_epochs: 1.5
  stops: [0.375, 3]
  batch_size: 128
  fine_tuning_rate: 0.005
  clean_update: false
  test_size: 1024
  test_attack_steps: 20
  queries: 200
  followed: [headline]
  others: [inherited, plain, headline_probe, inherited_probe]
  widths: null
  parent_epochs: null

26_masking_and_width:
  widths: [32, 128, 512, 2048]
  seeds: [0, 1, 2]
  train_size: 512
  rounds: 4
  test_size: 512
  test_attack_steps: 20
  queries: 100
