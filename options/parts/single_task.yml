# UDBM-L on one task (Tables 2 and 3): 300k iterations a stage at batch 8, scored in RGB.
base: recipe.yml
data_root: datasets/all_in_one
network_u: {type: UncertaintyArch, width: 32, depth: 16}
network_g: {type: UDBMArch, width: 48, depth: 28}
train: {total_iter: 600000, estimator_iter: 300000, global_batch: 8}
val:
  metrics:
    psnr: {color: rgb}
    ssim: {color: rgb}
