# The paper's own network on all of CIFAR-10, with the few epochs that two cores afford, and no adversarial parent.
# Run `advbias run 25 20 11 16 --profile full_size`. The first notebook has the most decisive result.
all:
  bundled_digits: false
  complete_data: true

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
      attack_steps: 5
    epochs: 10
    second_epochs: 0.25
    test_attack_steps: 100
    queries: 1000
    audit_batch: 8
  adversarial_parent: false
  followed: [headline]
  others: null
  stops: [0.25, 1, 1.5, 2]
  test_size: 512
  widths: null
  parent_epochs: [10, 20]
  benign_second_epochs: 3

20_robustness_audit:
  <<: *audited
  headline_only: true
  test_size: 100
  audit_batch: 16

11_kernel_evolution:
  <<: &benign_kernel
    <<: *network
    adversarial_parent: false
    epochs: 10
    kernel_size: 500
  checkpoints: [0.25, 1, 2, 3, 4, 5, 6, 7, 8, 9]

16_seeing_the_kernel:
  <<: *benign_kernel
  image_steps: 600
  image_step_size: 0.001
