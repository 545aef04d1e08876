# Table 2: BSD68 with fixed Gaussian noise, scored in RGB.
base: parts/test.yml
name: udbm_denoise_test

_set: &set {type: AiODataset, optional: true}

datasets:
  test_bsd68_15:
    <<: *set
    name: BSD68-15
    task: noise
    dataroot_gt: BSD68
    degrade: noise
    sigma: 15
  test_bsd68_25:
    <<: *set
    name: BSD68-25
    task: noise
    dataroot_gt: BSD68
    degrade: noise
    sigma: 25
  test_bsd68_50:
    <<: *set
    name: BSD68-50
    task: noise
    dataroot_gt: BSD68
    degrade: noise
    sigma: 50

val:
  metrics:
    psnr: {color: rgb}
    ssim: {color: rgb}
