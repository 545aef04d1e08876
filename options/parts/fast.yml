# What makes a short run learn (docs/study.md). Lay it over recipe.yml.
network_u: {type: UncertaintyArch, zero_init: true, pad_edge: true}
network_g: {type: UDBMArch, zero_init: true, pad_edge: true}

datasets:
  train: {mosaic: 2}

train:
  optim_g: {type: Muon, lr: 4e-3}
  pixel_opt: {type: FFTLoss}  # under L1 alone, the errors in exposure that haze and darkness leave crowd out detail
  losses:
    tone: {type: L1Loss, loss_weight: 0.2}
  scheduler: {type: CosineLR, eta_min: 1e-5}
  warmup_iter: 50
  ema_decay: 0.99
  terminal_share: 0.5
  state_rate: 0.02
  precision: fp32  # bf16 is faster, and may end a little lower
