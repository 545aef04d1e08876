# The real test sets.
base: parts/test.yml
name: test
data_root: datasets/study

datasets:
  test_{}:
    each: [Rain100L, Rain100H, LOL, HSTS, SOTS, GoPro]
    type: AiODataset
    name: "{}"
    dataroot_lq: test/{}/input
    dataroot_gt: test/{}/target
