# Table 5's unseen mixtures. Add its learnt metrics with udbm_cdd11_iqa_test.yml.
base: parts/test.yml
name: udbm_cdd11_test

datasets:
  test_{}:
    each: [low, haze, rain, snow, low_haze, low_rain, low_snow, haze_rain, haze_snow, low_haze_rain, low_haze_snow]
    type: AiODataset
    optional: true
    name: "{}"
    task: "{}"
    dataroot_lq: cd11/{}
    dataroot_gt: cd11/clear
