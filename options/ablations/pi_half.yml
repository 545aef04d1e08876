# Table 6: π(u) = 0.5.
base: ../udbm_aio_L.yml
name: udbm_aio_L_pi_half

bridge:
  schedule: {pi_ot: 0.5, pi_eot: 0.5}
