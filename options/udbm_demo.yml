# What `udbm demo` trains: the shipped model, fine-tuned to remove scan lines, which it has never seen.
base: udbm_finetune.yml
name: udbm_demo
data_root: demo_data
io_backend: {type: lmdb}

datasets:
  train:
    gt_size: 64
    mosaic: 1
    num_worker_per_gpu: 0
  val: ~

train:
  total_iter: 150
  estimator_iter: 0
  optim_g: {lr: 1e-3}
  warmup_iter: 10
  ema_decay: 0.9

logger: {print_freq: 25, use_tb_logger: false}
