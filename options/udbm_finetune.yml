# Fine-tune the shipped model on your own pairs: --force_yml data_root=FOLDER
# To start from another, add path:pretrain_network_g=FILE. The networks come from the checkpoint.
base: udbm_fast.yml
name: udbm_finetune

network_u: ~
network_g: ~
path: {pretrain_network_g: shipped}

datasets:
  train:
    gt_size: 256
    num_worker_per_gpu: 6
    tasks: {clean: ~}

train:
  total_iter: 15000
  estimator_iter: 5000  # 0 leaves the estimator as it is
  optim_g: {lr: 5e-5, weight_decay: 0}
  scheduler: {eta_min: 1e-6}
  warmup_iter: 200
  ema_decay: 0.999
  precision: auto
