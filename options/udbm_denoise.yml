# Table 2: one blind colour denoiser, trained on clean photos with Gaussian noise added on the fly.
base: parts/single_task.yml
name: udbm_denoise

datasets:
  train:
    name: denoising
    tasks:  # BSDS must not hold the BSD68 photos; `udbm data check` tells
      bsds: {ratio: 1, dataroot_gt: BSDS, degrade: noise, sigma: [15, 25, 50]}
      wed: {ratio: 7, dataroot_gt: WED, degrade: noise, sigma: [15, 25, 50]}
  val_noise: {name: BSD68-25, type: AiODataset, dataroot_gt: BSD68, degrade: noise, sigma: 25}
