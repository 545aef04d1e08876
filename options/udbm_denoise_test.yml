# Table 2: BSD68 with fixed Gaussian noise, scored in RGB.
base: parts/test.yml
name: udbm_denoise_test

datasets:
  test_bsd68_{}:
    each: [15, 25, 50]
    type: AiODataset
    optional: true
    name: BSD68-{}
    task: noise
    dataroot_gt: BSD68
    degrade: noise
    sigma: "{}"

val:
  metrics:
    psnr: {color: rgb}
    ssim: {color: rgb}
