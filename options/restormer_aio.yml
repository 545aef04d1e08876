# Restormer with UDBM's data, recipe and validator, for as many steps as one of UDBM's stages.
base: nafnet_aio.yml
name: restormer_aio

network_g: {type: Restormer, dim: 48, num_blocks: [4, 6, 6, 8], num_refinement_blocks: 4, heads: [1, 2, 4, 8]}
datasets:
  train: {batch_size_per_gpu: 5}
train: {activation_checkpointing: true}
