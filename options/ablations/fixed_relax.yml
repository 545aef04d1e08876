# Table 6: η_relax = 1.5.
base: ../udbm_aio_L.yml
name: udbm_aio_L_fixed_relax

bridge:
  schedule: {relax_gain: 1.5}
