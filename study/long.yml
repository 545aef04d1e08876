# One model in under 90 minutes on one core.
base: fast.yml
name: long

network_g: {width: 24}

datasets:
  train:
    gt_size: 80
    tasks:
      heavy_rain: {ratio: 7}
      haze: {ratio: 5}

train:
  total_iter: 17000
  estimator_iter: 500
  optim_g: {lr: 2e-3, weight_decay: 0.1}
  ema_decay: 0.998
