# The all-in-one training data in the authors' folder layout, and a quick validation on part of the test sets.
data_root: datasets/all_in_one
io_backend:
  type: disk  # lmdb, after `udbm data lmdb`

datasets:
  train:
    name: all_in_one
    type: AiODataset
    tasks:
      haze:
        ratio: 16
        dataroot_lq: RESIDE/OTS_ALPHA/haze/OTS
        dataroot_gt: RESIDE/OTS_ALPHA/clear/clear_images
      low_light:
        ratio: 4
        dataroot_lq: LOL/train/low
        dataroot_gt: LOL/train/high
        equalize: true  # the authors' release does this, though the paper does not say so
      rain:
        ratio: 8
        dataroot_lq: syn_rain/train/input
        dataroot_gt: syn_rain/train/target
      snow:
        ratio: 8
        dataroot_lq: Snow100K/train/Snow100K-L/synthetic
        dataroot_gt: Snow100K/train/Snow100K-L/gt
      blur:
        ratio: 4
        dataroot_lq: Deblur/train/input
        dataroot_gt: Deblur/train/target

  # These are test images, so report net_g_latest.pth: choosing net_g_best.pth by them would flatter the result.
  val_rain:
    <<: &quick {type: AiODataset, max_images: 50}
    name: Rain100L
    dataroot_lq: syn_rain/test/Rain100L/input
    dataroot_gt: syn_rain/test/Rain100L/target
  val_low_light:
    <<: *quick
    name: LOL
    dataroot_lq: LOL/test/low
    dataroot_gt: LOL/test/high
    equalize: as_trained
  val_snow:
    <<: *quick
    name: Snow100K-L
    dataroot_lq: Snow100K/test/Snow100K-L/synthetic
    dataroot_gt: Snow100K/test/Snow100K-L/gt
  val_haze:
    <<: *quick
    name: SOTS
    dataroot_lq: RESIDE/SOTS/outdoor/hazy
    dataroot_gt: RESIDE/SOTS/outdoor/gt
  val_blur:
    <<: *quick
    name: GoPro
    dataroot_lq: Deblur/test/GoPro/input
    dataroot_gt: Deblur/test/GoPro/target
