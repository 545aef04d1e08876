# Scores a model on the pairs that udbm_fast.yml and udbm_finetune.yml validate on:
#   --force_yml data_root=FOLDER path:pretrain_network_g=FILE
base: parts/test.yml
name: udbm_own_test
data_root: datasets/own

datasets:
  test:
    name: own
    type: AiODataset
    dataroot_lq: val/input
    dataroot_gt: val/target
    otherwise: {dataroot_lq: train/input, dataroot_gt: train/target}
    equalize: as_trained

val: {save_img: true}
