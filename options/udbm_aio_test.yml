# Table 1. Scores any checkpoint, of any size or arch: --force_yml path:pretrain_network_g=FILE
base: parts/test.yml
name: udbm_aio_test

_set: &set {type: AiODataset, optional: true}

datasets:
  test_test100:
    <<: *set
    name: Test100
    task: rain
    dataroot_lq: syn_rain/test/Test100/input
    dataroot_gt: syn_rain/test/Test100/target
  test_rain100h:
    <<: *set
    name: Rain100H
    task: rain
    dataroot_lq: syn_rain/test/Rain100H/input
    dataroot_gt: syn_rain/test/Rain100H/target
  test_rain100l:
    <<: *set
    name: Rain100L
    task: rain
    dataroot_lq: syn_rain/test/Rain100L/input
    dataroot_gt: syn_rain/test/Rain100L/target
  test_test1200:
    <<: *set
    name: Test1200
    task: rain
    dataroot_lq: syn_rain/test/Test1200/input
    dataroot_gt: syn_rain/test/Test1200/target
  test_test2800:
    <<: *set
    name: Test2800
    task: rain
    dataroot_lq: syn_rain/test/Test2800/input
    dataroot_gt: syn_rain/test/Test2800/target
  test_lol:
    <<: *set
    name: LOL
    task: low_light
    dataroot_lq: LOL/test/low
    dataroot_gt: LOL/test/high
    equalize: as_trained
  test_snow100k_s:
    <<: *set
    name: Snow100K-S
    task: snow
    dataroot_lq: Snow100K/test/Snow100K-S/synthetic
    dataroot_gt: Snow100K/test/Snow100K-S/gt
  test_snow100k_l:
    <<: *set
    name: Snow100K-L
    task: snow
    dataroot_lq: Snow100K/test/Snow100K-L/synthetic
    dataroot_gt: Snow100K/test/Snow100K-L/gt
  test_sots:
    <<: *set
    name: SOTS
    task: haze
    dataroot_lq: RESIDE/SOTS/outdoor/hazy
    dataroot_gt: RESIDE/SOTS/outdoor/gt
  test_gopro:
    <<: *set
    name: GoPro
    task: blur
    dataroot_lq: Deblur/test/GoPro/input
    dataroot_gt: Deblur/test/GoPro/target
