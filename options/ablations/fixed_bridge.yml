# Table 6: η_bridge = 1.5·λ_b.
base: ../udbm_aio_L.yml
name: udbm_aio_L_fixed_bridge

bridge:
  schedule: {bridge_gain: 1.5}
