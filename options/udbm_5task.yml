# UDBM-L under AdaIR's 5-task protocol, which adds blur and low light. Each stage is 150 epochs.
base: udbm_3task.yml
name: udbm_5task

datasets:
  train:
    tasks:  # an epoch gains 10,515 and 9,700 samples
      noise: {ratio: 11}
      rain: {ratio: 6}
      haze: {ratio: 18}
      blur: {ratio: 3, dataroot_lq: Train/Deblur/blur, dataroot_gt: Train/Deblur/sharp}
      low_light: {ratio: 2, dataroot_lq: Train/Enhance/low, dataroot_gt: Train/Enhance/gt}

train: {total_iter: 1220000, estimator_iter: 610000}
