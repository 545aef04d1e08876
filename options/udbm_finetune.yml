# Fine-tune a trained or converted model on your own pairs. The networks come from the checkpoint:
#   --force_yml path:pretrain_network_g=model.safetensors data_root=FOLDER
base: parts/recipe.yml
name: udbm_finetune
data_root: datasets/own

datasets:
  train:
    name: own
    batch_size_per_gpu: 8
    tasks:
      own:
        dataroot_lq: train/input
        dataroot_gt: train/target
        equalize: false  # true for low-light inputs
  val:
    name: own
    type: AiODataset
    dataroot_lq: val/input
    dataroot_gt: val/target
    equalize: as_trained

train:
  total_iter: 15000
  estimator_iter: 5000  # 0 leaves the estimator as it is
  global_batch: 8
  optim_g: {lr: 5e-5}
  scheduler: {type: CosineLR, eta_min: 1e-6}
  warmup_iter: 200
  ema_decay: 0.999
  terminal_share: 0.5

val: {val_freq: 1000}
logger: {save_checkpoint_freq: 1000, keep_checkpoints: 3}
