# Table 6: heteroscedastic regression.
base: ../udbm_aio_L.yml
name: udbm_aio_L_heteroscedastic

bridge:
  uncertainty: heteroscedastic
