# Table 6: π(u) = 1.
base: ../udbm_aio_L.yml
name: udbm_aio_L_pi_1

bridge:
  schedule: {pi_ot: 1, pi_eot: 1}
