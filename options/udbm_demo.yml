# What `udbm demo` trains: a tiny model on three photos, with the fast recipe.
base: [parts/recipe.yml, parts/fast.yml]
name: udbm_demo
data_root: demo_data
io_backend: {type: lmdb}

network_u: {width: 8, depth: 1}
network_g: {width: 16, depth: 1}

datasets:
  train:
    name: photos
    gt_size: 48
    mosaic: 1  # tiles of 24 pixels would be too small
    use_rot: true
    batch_size_per_gpu: 10
    num_worker_per_gpu: 0
    tasks:
      rain: {ratio: 3, dataroot_gt: train, degrade: rain}
      snow: {ratio: 3, dataroot_gt: train, degrade: snow}
      haze: {ratio: 1, dataroot_gt: train, degrade: haze, whole_image: true}
      low_light: {ratio: 1, dataroot_gt: train, degrade: low}
      noise: {ratio: 2, dataroot_gt: train, degrade: noise, sigma: 25}

train:
  total_iter: 1600
  estimator_iter: 250
  global_batch: 10
  precision: auto
  pixel_opt: {type: PSNRLoss}  # under L1, the large errors of haze and low light crowd out the other tasks

logger: {print_freq: 100, save_checkpoint_freq: 1000, use_tb_logger: false}
