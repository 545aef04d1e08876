# Table 3: deblurring on GoPro alone.
base: parts/single_task.yml
name: udbm_gopro

datasets:
  train:
    name: deblurring
    tasks:
      blur: {dataroot_lq: Deblur/train/input, dataroot_gt: Deblur/train/target}
  val_blur:
    name: GoPro
    type: AiODataset
    dataroot_lq: Deblur/test/GoPro/input
    dataroot_gt: Deblur/test/GoPro/target
    max_images: 50
