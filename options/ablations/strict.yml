# Table 6: η_relax = 0, a strict bridge.
base: ../udbm_aio_L.yml
name: udbm_aio_L_strict

bridge:
  schedule: {relax_gain: 0}
