# Scenes held out from the training data, for choosing settings.
base: parts/test.yml
name: validate
data_root: datasets/study/tune

_set: &set {type: AiODataset}
datasets:
  test_1: {<<: *set, name: Rain100L, dataroot_lq: test/Rain100L/input, dataroot_gt: test/Rain100L/target}
  test_2: {<<: *set, name: Rain100H, dataroot_lq: test/Rain100H/input, dataroot_gt: test/Rain100H/target}
  test_3: {<<: *set, name: LOL, dataroot_lq: test/LOL/input, dataroot_gt: test/LOL/target, equalize: as_trained}
  test_4: {<<: *set, name: haze, dataroot_gt: test/clean, degrade: haze}
  test_5: {<<: *set, name: snow, dataroot_gt: test/clean, degrade: snow}
  test_6: {<<: *set, name: blur, dataroot_gt: test/clean, degrade: blur}
  test_7: {<<: *set, name: clean, dataroot_gt: test/clean, degrade: clean}
