# A small model for everyday photos, from clean ones alone. Make its data with photo_model/make_data.py.
base: [parts/recipe.yml, parts/fast.yml]
name: udbm_photos
data_root: datasets/photos

network_u: {width: 8, depth: 1}
network_g: {width: 16, depth: 2}

_shared: &shared {jpeg: 0.25, resize: 0.06, grain: 0.06}
_photo: &photo {dataroot_gt: train/photos, zoom: [0.4, 1.1], sometimes: *shared}
_lit: &lit {dataroot_gt: train/lit, zoom: [0.2, 1.3]}
_val: &val {type: AiODataset, dataroot_gt: val/photos, max_images: 10}

datasets:
  train:
    name: photos
    gt_size: 64
    batch_size_per_gpu: 12
    num_worker_per_gpu: 0
    use_rot: true
    cache_mb: 1500
    tasks:
      drizzle: {<<: *photo, ratio: 1, degrade: drizzle}
      shower: {<<: *photo, ratio: 6, degrade: shower}
      downpour: {<<: *photo, ratio: 2, degrade: downpour}
      flurry: {<<: *photo, ratio: 1, degrade: flurry}
      snow: {<<: *photo, ratio: 3, degrade: snow}
      haze: {<<: *lit, ratio: 6, degrade: mist, sometimes: {<<: *shared, shower: 0.06, drizzle: 0.06, flurry: 0.08}}
      dark: {<<: *lit, ratio: 6, degrade: dim, zoom: [0.25, 1.6], sometimes: {jpeg: 0.15, resize: 0.15, mist: 0.04, shower: 0.04, flurry: 0.04}}
      noise: {<<: *photo, ratio: 4, degrade: noise, sigma: [10, 15, 20, 25, 30, 35, 50], sometimes: {jpeg: 0.1}}
      grain: {<<: *photo, ratio: 1, degrade: grain}
      blur: {<<: *photo, ratio: 1, degrade: blur, zoom: [0.6, 1.1]}
      clean: {ratio: 6, dataroot_gt: train/photos, degrade: clean, zoom: [0.2, 1.3], regrade: 0.3}
      night: {ratio: 3, dataroot_gt: train/night, degrade: clean, zoom: [0.25, 0.9]}
      graphics: {ratio: 2, dataroot_gt: train/graphics, degrade: clean}
      flat: {ratio: 2, dataroot_gt: train/flat, degrade: clean}
  val_1: {<<: *val, name: shower, degrade: shower}
  val_2: {<<: *val, name: downpour, degrade: downpour}
  val_3: {<<: *val, name: snow, degrade: flurry}
  val_4: {<<: *val, name: haze, degrade: mist, dataroot_gt: val/lit}
  val_5: {<<: *val, name: dark, degrade: dim, dataroot_gt: val/lit}
  val_6: {<<: *val, name: noise, degrade: noise, sigma: 25}
  val_7: {<<: *val, name: blur, degrade: blur}
  val_8: {<<: *val, name: clean, degrade: clean}

train:
  total_iter: 14400
  estimator_iter: 400
  global_batch: 12
  phases:  # small crops learn detail soonest, and larger ones make the pooled means like a photo's
    - {iters: 6500}
    - {iters: 4500, gt_size: 96, global_batch: 6}
    - {iters: 3000, gt_size: 144, global_batch: 4}
  optim_g: {lr: 3e-3, weight_decay: 0.05}
  losses: {tone: {loss_weight: 0.4}}  # a wrong exposure of a clean picture costs little in the spectrum
  ema_decay: 0.997
  terminal_share: 0.85
  precision: auto

val: {val_freq: 10000}
logger: {print_freq: 200, save_checkpoint_freq: 500, keep_checkpoints: 3}
