# What `udbm demo` scores: a photo that neither the shipped model nor the fine-tuning has seen.
base: parts/test.yml
name: udbm_demo_test
data_root: demo_data
io_backend: {type: lmdb}

_set: &set {type: AiODataset, dataroot_gt: test/target}

datasets:
  test_rain: {<<: *set, name: rain, degrade: downpour}
  test_snow: {<<: *set, name: snow, degrade: snow}
  test_haze: {<<: *set, name: haze, degrade: mist}
  test_noise: {<<: *set, name: noise, degrade: noise, sigma: 25}
  test_lines: {<<: *set, name: scan lines, dataroot_lq: test/input}

val: {save_img: true}
