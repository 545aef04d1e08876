# UDBM-L under PromptIR's 3-task protocol, in the layout of its and AdaIR's `data` folder. Each stage is 150 epochs.
base: [parts/recipe.yml, parts/rgb_scores.yml]
name: udbm_3task
data_root: datasets/adair

network_u: {type: UncertaintyArch, width: 32, depth: 16}
network_g: {type: UDBMArch, width: 48, depth: 28}

datasets:
  train:
    name: all_in_one
    gt_size: 128
    use_rot: true
    batch_size_per_gpu: 40
    tasks:  # as near as a batch of 40 comes to an epoch's 46,296, 24,000 and 72,135 samples
      noise: {ratio: 13, dataroot_gt: Train/Denoise, degrade: noise, sigma: [15, 25, 50], truncate: true}
      rain: {ratio: 7, dataroot_lq: Train/Derain/rainy, dataroot_gt: Train/Derain/gt}
      haze:
        ratio: 20
        dataroot_lq: Train/Dehaze/synthetic
        dataroot_gt: Train/Dehaze/original
        pair_by: '(?:^|/)([^/_]+)(?:_[^/]*)?$'  # part1/0025_0.8_0.1 goes with 0025
  # These are test images, so report net_g_latest.pth.
  val_rain:
    type: AiODataset
    name: Rain100L
    dataroot_lq: test/derain/Rain100L/input
    dataroot_gt: test/derain/Rain100L/target
    crop_to_multiple: 16

train: {total_iter: 1068000, estimator_iter: 534000}
