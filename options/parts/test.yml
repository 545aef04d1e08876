# What the test files share. The checkpoint says which networks it holds.
model_type: RelaxedBridgeModel
num_gpu: auto
data_root: datasets/all_in_one
io_backend:
  type: disk

path:
  pretrain_network_g: ~

val:
  save_img: false
  precision: fp32
  steps: 1
  metrics:
    psnr: {type: udbm_psnr, color: y}
    ssim: {type: udbm_ssim, color: y}
