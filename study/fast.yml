base: [published.yml, parts/fast.yml]
name: fast
datasets:
  train:
    tasks:
      clean: {ratio: 2, dataroot_gt: train/clean, degrade: clean}

train: {precision: auto}
