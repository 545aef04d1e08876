# CDD11 as OneRestore lays it out and scores it. udbm_cdd11_test.yml is the UDBM paper's own use of it, on luma.
base: [parts/test.yml, parts/rgb_scores.yml]
name: udbm_cdd11_rgb_test
data_root: datasets/CDD11

datasets:
  test_{}:
    each: [low, haze, rain, snow, low_haze, low_rain, low_snow, haze_rain, haze_snow, low_haze_rain, low_haze_snow]
    type: AiODataset
    optional: true
    name: "{}"
    dataroot_lq: test/{}
    dataroot_gt: test/clear
