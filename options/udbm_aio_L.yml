# UDBM-L on all five tasks with the paper's recipe (Table 1): the estimator, then the bridge.
base: [parts/recipe.yml, parts/aio_data.yml]
name: udbm_aio_L

network_u: {type: UncertaintyArch, width: 32, depth: 16}
network_g: {type: UDBMArch, width: 48, depth: 28}
