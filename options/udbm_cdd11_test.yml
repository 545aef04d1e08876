# Table 5's unseen mixtures. Add its learnt metrics with udbm_cdd11_iqa_test.yml.
base: parts/test.yml
name: udbm_cdd11_test

_set: &set {type: AiODataset, optional: true}

datasets:
  test_low:
    <<: *set
    name: low
    task: low
    dataroot_lq: cd11/low
    dataroot_gt: cd11/clear
  test_haze:
    <<: *set
    name: haze
    task: haze
    dataroot_lq: cd11/haze
    dataroot_gt: cd11/clear
  test_rain:
    <<: *set
    name: rain
    task: rain
    dataroot_lq: cd11/rain
    dataroot_gt: cd11/clear
  test_snow:
    <<: *set
    name: snow
    task: snow
    dataroot_lq: cd11/snow
    dataroot_gt: cd11/clear
  test_low_haze:
    <<: *set
    name: low_haze
    task: low_haze
    dataroot_lq: cd11/low_haze
    dataroot_gt: cd11/clear
  test_low_rain:
    <<: *set
    name: low_rain
    task: low_rain
    dataroot_lq: cd11/low_rain
    dataroot_gt: cd11/clear
  test_low_snow:
    <<: *set
    name: low_snow
    task: low_snow
    dataroot_lq: cd11/low_snow
    dataroot_gt: cd11/clear
  test_haze_rain:
    <<: *set
    name: haze_rain
    task: haze_rain
    dataroot_lq: cd11/haze_rain
    dataroot_gt: cd11/clear
  test_haze_snow:
    <<: *set
    name: haze_snow
    task: haze_snow
    dataroot_lq: cd11/haze_snow
    dataroot_gt: cd11/clear
  test_low_haze_rain:
    <<: *set
    name: low_haze_rain
    task: low_haze_rain
    dataroot_lq: cd11/low_haze_rain
    dataroot_gt: cd11/clear
  test_low_haze_snow:
    <<: *set
    name: low_haze_snow
    task: low_haze_snow
    dataroot_lq: cd11/low_haze_snow
    dataroot_gt: cd11/clear
