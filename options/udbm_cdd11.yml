# UDBM-L on CDD11's own training set, in OneRestore's layout. Score it with udbm_cdd11_rgb_test.yml.
base: [parts/single_task.yml, parts/rgb_scores.yml]
name: udbm_cdd11
data_root: datasets/CDD11

datasets:
  train:
    name: CDD11
    use_rot: true
    batch_size_per_gpu: 11
    tasks:
      "{}":
        each: [low, haze, rain, snow, low_haze, low_rain, low_snow, haze_rain, haze_snow, low_haze_rain, low_haze_snow]
        dataroot_lq: train/{}
        dataroot_gt: train/clear
  # These are test images, so report net_g_latest.pth.
  val: {type: AiODataset, name: low_haze_rain, dataroot_lq: test/low_haze_rain, dataroot_gt: test/clear, max_images: 20}

train: {global_batch: 11}
