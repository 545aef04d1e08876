# The paper's training recipe, without the networks and the data.
model_type: RelaxedBridgeModel
num_gpu: auto
manual_seed: 10

datasets:
  train:
    type: AiODataset
    gt_size: 256
    use_hflip: true
    batch_size_per_gpu: 10  # what a 24 GB card holds at once; the rest of its share is accumulated
    num_worker_per_gpu: 6

path:
  pretrain_network_g: ~
  pretrain_network_u: ~  # a trained estimator, to skip the first stage
  resume_state: ~

train:
  total_iter: 1200000
  estimator_iter: 600000
  global_batch: 40
  optim_g: {type: Adam, lr: 8e-5, betas: [0.9, 0.99]}
  scheduler: {type: ConstantLR}
  warmup_iter: -1
  grad_clip: 1
  ema_decay: 0.9995
  pixel_opt: {type: L1Loss}
  precision: auto

val:
  val_freq: 10000
  save_img: false
  metrics:
    psnr: {type: udbm_psnr, color: y}
    ssim: {type: udbm_ssim, color: y}

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  keep_checkpoints: ~  # all
  use_tb_logger: true
