# The real test sets, and clean photos that training does not see.
base: parts/test.yml
name: test
data_root: datasets/study/final

_set: &set {type: AiODataset}
datasets:
  test_1: {<<: *set, name: Rain100L, dataroot_lq: test/Rain100L/input, dataroot_gt: test/Rain100L/target}
  test_2: {<<: *set, name: Rain100H, dataroot_lq: test/Rain100H/input, dataroot_gt: test/Rain100H/target}
  test_3: {<<: *set, name: LOL, dataroot_lq: test/LOL/input, dataroot_gt: test/LOL/target, equalize: as_trained}
  test_4: {<<: *set, name: HSTS, dataroot_lq: test/HSTS/input, dataroot_gt: test/HSTS/target}
  test_5: {<<: *set, name: SOTS, dataroot_lq: test/SOTS/input, dataroot_gt: test/SOTS/target}
  test_6: {<<: *set, name: GoPro, dataroot_lq: test/GoPro/input, dataroot_gt: test/GoPro/target}
  test_7: {<<: *set, name: clean, dataroot_gt: test/clean, degrade: clean}
