# A small Restormer with the fast recipe.
base: nafnet.yml
name: restormer

network_g: {type: Restormer, dim: 8, num_blocks: [1, 1, 2, 2], num_refinement_blocks: 1}
