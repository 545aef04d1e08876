# AdaIR's 5-task protocol, which has one noise level.
base: udbm_3task_test.yml
name: udbm_5task_test

_set: &set {type: AiODataset, optional: true, crop_to_multiple: 16}

datasets:
  test_noise_15: ~
  test_noise_50: ~
  test_blur: {<<: *set, name: GoPro, dataroot_lq: test/deblur/gopro/input, dataroot_gt: test/deblur/gopro/target}
  test_low_light: {<<: *set, name: LOL, dataroot_lq: test/enhance/lol/input, dataroot_gt: test/enhance/lol/target}
