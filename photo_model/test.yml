# The scores in docs/model.md. No image of these sets was trained on.
base: parts/test.yml
name: udbm_photos_test
path: {pretrain_network_g: shipped}

_set: &set {type: AiODataset, optional: true}

datasets:
  test_{}:
    <<: *set
    each: [Rain100L, Rain100H]
    name: "{}"
    dataroot_lq: syn_rain/test/{}/input
    dataroot_gt: syn_rain/test/{}/target
  test_lol: {<<: *set, name: LOL, dataroot_lq: LOL/test/low, dataroot_gt: LOL/test/high}
  test_hsts: {<<: *set, name: HSTS, dataroot_lq: RESIDE/HSTS/hazy, dataroot_gt: RESIDE/HSTS/gt}
  test_sots: {<<: *set, name: SOTS, dataroot_lq: RESIDE/SOTS/outdoor/hazy, dataroot_gt: RESIDE/SOTS/outdoor/gt}
  test_noise: {<<: *set, name: noise, dataroot_gt: BSD68, degrade: noise, sigma: 25}
  test_snow: {<<: *set, name: snow, dataroot_gt: BSD68, degrade: snow, max_images: 20}
  test_gopro: {<<: *set, name: GoPro, dataroot_lq: Deblur/test/GoPro/input, dataroot_gt: Deblur/test/GoPro/target}
  test_clean: {<<: *set, name: clean, dataroot_gt: BSD68, degrade: clean}
