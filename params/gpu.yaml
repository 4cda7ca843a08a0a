# The `full_size` profile with the paper's epochs, attacks and adversarial parent. It needs a GPU.
# Run `advbias run 25 20 11 16 --profile gpu`. docs/clusters.md shows how to do that in short commands.
all:
  bundled_digits: false
  complete_data: true
  allow_cpu: false

25_scale:
  <<: &audited
    <<: &network
      dataset: cifar10
      eps: 4/255
      train_size: 50000
      pooling: 1
      width: 64
      stages: 4
      blocks: 2
      batch_size: 128
      attack_steps: 20
      epochs: 100
    second_epochs: 100
    test_size: 1000
    test_attack_steps: 100
    queries: 1000
  followed: [headline]
  others: [plain]
  stops: [0.25, 1, 2, 10, 30]
  widths: null
  parent_epochs: [10, 30, 100]
  benign_second_epochs: 100

20_robustness_audit:
  <<: *audited
  headline_only: true
  targets: 9
  queries: 5000

11_kernel_evolution: &kernels
  <<: *network
  kernel_size: 500

16_seeing_the_kernel:
  <<: *kernels
  second_epochs: 100
  image_steps: 600
  image_step_size: 0.001
  gallery_size: 100
  test_attack_steps: 100
