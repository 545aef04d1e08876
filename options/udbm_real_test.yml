# Table 4's real-world sets. Add its learnt metrics with udbm_real_iqa_test.yml.
base: parts/test.yml
name: udbm_real_test

_set: &set {type: AiODataset, optional: true}

datasets:
  test_practical:
    <<: *set
    name: Practical
    task: real_rain
    dataroot_lq: real_rain/real_rain/Practical
  test_mef:
    <<: *set
    name: MEF
    task: real_dark
    dataroot_lq: real_dark/real_dark/MEF
    equalize: as_trained
  test_npe:
    <<: *set
    name: NPE
    task: real_dark
    dataroot_lq: real_dark/real_dark/NPE
    equalize: as_trained
  test_dicm:
    <<: *set
    name: DICM
    task: real_dark
    dataroot_lq: real_dark/real_dark/DICE
    equalize: as_trained
  test_snow100k_real:
    <<: *set
    name: Snow100K-real
    task: real_snow
    dataroot_lq: Snow100K/realistic
  test_hide:
    <<: *set
    name: HIDE
    task: real_blur
    dataroot_lq: Deblur/test/HIDE/input
    dataroot_gt: Deblur/test/HIDE/target
    metrics: [psnr, ssim]
  test_realblur_j:
    <<: *set
    name: RealBlur_J
    task: real_blur
    dataroot_lq: Deblur/test/RealBlur_J/input
    dataroot_gt: Deblur/test/RealBlur_J/target
    metrics: [psnr, ssim]
  test_realblur_r:
    <<: *set
    name: RealBlur_R
    task: real_blur
    dataroot_lq: Deblur/test/RealBlur_R/input
    dataroot_gt: Deblur/test/RealBlur_R/target
    metrics: [psnr, ssim]

val:
  metrics:
    niqe: {type: udbm_niqe, better: lower}
