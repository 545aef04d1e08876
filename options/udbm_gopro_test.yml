# Table 3: GoPro alone, scored in RGB.
base: parts/test.yml
name: udbm_gopro_test

_set: &set {type: AiODataset, optional: true}

datasets:
  test_gopro:
    <<: *set
    name: GoPro
    task: blur
    dataroot_lq: Deblur/test/GoPro/input
    dataroot_gt: Deblur/test/GoPro/target

val:
  metrics:
    psnr: {color: rgb}
    ssim: {color: rgb}
