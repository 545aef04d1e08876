# The paper's recipe, scaled down to a CPU.
base: parts/recipe.yml
name: published
data_root: datasets/study

network_u: {type: UncertaintyArch, width: 8, depth: 1}
network_g: {type: UDBMArch, width: 16, depth: 2}

datasets:
  train:
    name: study
    gt_size: 64
    batch_size_per_gpu: 8
    num_worker_per_gpu: 0
    cache_mb: 300
    tasks:
      light_rain: {ratio: 4, dataroot_lq: train/Rain100L/input, dataroot_gt: train/Rain100L/target}
      heavy_rain: {ratio: 3, dataroot_lq: train/Rain100H/input, dataroot_gt: train/Rain100H/target}
      low_light: {ratio: 3, dataroot_lq: train/LOL/input, dataroot_gt: train/LOL/target}
      haze: {ratio: 3, dataroot_gt: train/clean, degrade: haze, whole_image: true}
      snow: {ratio: 1, dataroot_gt: train/clean, degrade: snow}
      blur: {ratio: 2, dataroot_gt: train/clean, degrade: blur}

train:
  total_iter: 1000
  estimator_iter: 166
  global_batch: 8
  optim_g: {lr: 1e-3}

logger: {print_freq: 500, use_tb_logger: false}
