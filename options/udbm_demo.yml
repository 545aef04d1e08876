# What `udbm demo` trains: a tiny model on three photos, with settings that make a short run learn.
base: parts/recipe.yml
name: udbm_demo
data_root: demo_data
io_backend: {type: lmdb}

network_u: {type: UncertaintyArch, width: 8, depth: 1, zero_init: true}
network_g: {type: UDBMArch, width: 16, depth: 1, zero_init: true}

datasets:
  train:
    name: photos
    gt_size: 64
    use_rot: true
    batch_size_per_gpu: 8
    num_worker_per_gpu: 0
    tasks:
      rain: {ratio: 2, dataroot_gt: train, degrade: rain}
      snow: {ratio: 2, dataroot_gt: train, degrade: snow}
      haze: {ratio: 2, dataroot_gt: train, degrade: haze}
      low_light: {ratio: 1, dataroot_gt: train, degrade: low}
      noise: {ratio: 1, dataroot_gt: train, degrade: noise, sigma: 25}

train:
  total_iter: 1800
  estimator_iter: 400
  global_batch: 8
  optim_g: {lr: 2e-3, betas: [0.9, 0.9]}
  scheduler: {type: CosineLR, eta_min: 1e-5}
  warmup_iter: 30
  ema_decay: 0.99
  terminal_share: 0.5

logger: {print_freq: 100, save_checkpoint_freq: 1000, use_tb_logger: false}
