# Train a small model from scratch on your own pairs, with the recipe of docs/study.md:
#   --force_yml data_root=FOLDER
base: [parts/recipe.yml, parts/fast.yml]
name: udbm_fast
data_root: datasets/own

network_u: {width: 8, depth: 1}
network_g: {width: 24, depth: 2}

datasets:
  train:
    name: own
    gt_size: 80
    batch_size_per_gpu: 8
    num_worker_per_gpu: 2
    cache_mb: 300
    tasks:
      own:
        ratio: 7
        dataroot_lq: train/input
        dataroot_gt: train/target
        equalize: false  # true for low-light inputs
        whole_image: true
      clean: {ratio: 1, dataroot_gt: train/target, degrade: clean, regrade: 0.7}  # teaches it to leave good photos alone
  val:
    name: own
    type: AiODataset
    dataroot_lq: val/input
    dataroot_gt: val/target
    otherwise: {dataroot_lq: train/input, dataroot_gt: train/target}  # a tenth of the scenes, which training leaves out
    equalize: as_trained

train:
  total_iter: 17000
  estimator_iter: 500
  global_batch: 8
  optim_g: {lr: 2e-3, weight_decay: 0.1}
  ema_decay: 0.998

val: {val_freq: 1000}
logger: {save_checkpoint_freq: 1000, keep_checkpoints: 3}
