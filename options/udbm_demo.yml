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
    gt_size: 48
    use_rot: true
    batch_size_per_gpu: 10
    num_worker_per_gpu: 0
    tasks:
      rain: {ratio: 3, dataroot_gt: train, degrade: rain}
      snow: {ratio: 3, dataroot_gt: train, degrade: snow}
      haze: {ratio: 1, dataroot_gt: train, degrade: haze}
      low_light: {ratio: 1, dataroot_gt: train, degrade: low}
      noise: {ratio: 2, dataroot_gt: train, degrade: noise, sigma: 25}

train:
  total_iter: 2100
  estimator_iter: 500
  global_batch: 10
  optim_g: {lr: 3e-3, betas: [0.9, 0.9]}
  scheduler: {type: CosineLR, eta_min: 1e-5}
  warmup_iter: 30
  ema_decay: 0.99
  terminal_share: 0.75
  pixel_opt: {type: PSNRLoss}  # under L1, the large errors of haze and low light crowd out the other tasks

logger: {print_freq: 100, save_checkpoint_freq: 1000, use_tb_logger: false}
