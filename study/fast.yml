base: [published.yml, parts/fast.yml]
name: fast
network_u: {pad_edge: false}  # as in the table of docs/study.md
network_g: {pad_edge: false}
datasets:
  train:
    tasks:
      blur: {regrade: 0.7}
      clean: {ratio: 2, dataroot_gt: train/clean, degrade: clean, regrade: 0.7}

train: {precision: auto}
