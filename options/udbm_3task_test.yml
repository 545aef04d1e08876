# PromptIR's 3-task protocol. Its mean is over haze, rain and the three noise levels.
base: [parts/test.yml, parts/rgb_scores.yml]
name: udbm_3task_test
data_root: datasets/adair

_set: &set {type: AiODataset, optional: true, crop_to_multiple: 16}

datasets:
  test_haze: {<<: *set, name: SOTS, dataroot_lq: test/dehaze/input, dataroot_gt: test/dehaze/target}
  test_rain: {<<: *set, name: Rain100L, dataroot_lq: test/derain/Rain100L/input, dataroot_gt: test/derain/Rain100L/target}
  test_noise_{}:
    <<: *set
    each: [15, 25, 50]
    name: BSD68-{}
    dataroot_gt: test/denoise/bsd68
    degrade: noise
    sigma: "{}"
    truncate: true
