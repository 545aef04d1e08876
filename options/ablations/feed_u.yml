# Algorithm 1 as printed: the denoiser also sees u.
base: ../udbm_aio_L.yml
name: udbm_aio_L_feed_u

bridge:
  feed_uncertainty: true
