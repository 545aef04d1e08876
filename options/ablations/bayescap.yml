# Table 6: BayesCap. 600k iterations for the backbone, 100k for the cap and 600k for the bridge.
base: ../udbm_aio_L.yml
name: udbm_aio_L_bayescap

bridge:
  uncertainty: bayescap
train: {total_iter: 1300000, estimator_iter: 700000, cap_iter: 100000}
