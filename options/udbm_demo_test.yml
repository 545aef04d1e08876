# What `udbm demo` scores: a photo that training did not see.
base: parts/test.yml
name: udbm_demo_test
data_root: demo_data
io_backend: {type: lmdb}

_set: &set {type: AiODataset, dataroot_gt: test}

datasets:
  test_1: {<<: *set, name: rain, degrade: rain}
  test_2: {<<: *set, name: snow, degrade: snow}
  test_3: {<<: *set, name: haze, degrade: haze}
  test_4: {<<: *set, name: low_light, degrade: low}
  test_5: {<<: *set, name: noise, degrade: noise, sigma: 25}
