# udbm_fast.yml on the study's data, in bf16 where that is native.
base: [fast.yml, udbm_fast.yml]
name: long
data_root: datasets/study/final

datasets:
  val: ~
  train:
    num_worker_per_gpu: 0
    tasks:
      own: ~
      heavy_rain: {ratio: 7}
      haze: {ratio: 5}
      clean: {ratio: 2, dataroot_gt: train/clean}

train: {precision: auto}
