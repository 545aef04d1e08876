base: [published.yml, parts/fast.yml]
name: fast
datasets:
  train:
    tasks:
      blur: {regrade: 0.7}
      clean: {ratio: 2, dataroot_gt: train/clean, degrade: clean, regrade: 0.7}

train: {precision: auto}
